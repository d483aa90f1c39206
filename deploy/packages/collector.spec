# The files are already built. The macro `tree` names the directory that contains them.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio
%global _rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm
%global _buildhost localhost
%global use_source_date_epoch_as_buildtime 1
%global clamp_mtime_to_source_date_epoch 1

Name: collector
Version: @VERSION@
Release: 1
Summary: Performance counters for every cgroup, all the time
License: MIT OR Apache-2.0
AutoReqProv: no
Requires: glibc >= @GLIBC@, libgcc_s.so.1()(64bit)
Recommends: libpfm, ca-certificates
Suggests: collector-pmu-events

%description
collector opens each counter once per CPU, and an eBPF program charges the
counts to the cgroup that was running. It needs Linux 5.10 or later.

The daemon is installed but not started. To start it, run:
systemctl enable --now collector

%install
cp -a %{tree}/. %{buildroot}

%post
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || true
  systemctl try-restart collector.service || true
fi

%preun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
  systemctl disable collector.service || true
  systemctl stop collector.service collector-state.service || true
fi

%postun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
  systemctl daemon-reload || true
fi

%files
/usr/bin/collector
%dir /etc/collector
%config(noreplace) /etc/collector/collector.toml
/usr/lib/systemd/system/collector.service
/usr/lib/systemd/system/collector-state.service
/usr/share/bash-completion/completions/collector
/usr/share/fish/vendor_completions.d/collector.fish
/usr/share/zsh/site-functions/_collector
/usr/share/man/man1/collector*.1.gz
/usr/share/doc/collector
