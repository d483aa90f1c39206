# The macro `tree` names the directory that contains the files.
%global __os_install_post %{nil}
%global _binary_payload w6.gzdio
%global _rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm
%global _buildhost localhost
%global use_source_date_epoch_as_buildtime 1
%global clamp_mtime_to_source_date_epoch 1

Name: collector-pmu-events
Version: @VERSION@
Release: 1
Summary: The Linux kernel's tables of CPU events and metrics, for collector
License: GPL-2.0-only
BuildArch: noarch
AutoReqProv: no

%description
With these tables, collector knows the names of events and metrics that perf
knows. They are part of the Linux kernel.

%install
cp -a %{tree}/. %{buildroot}

%files
/usr/share/collector
/usr/share/doc/collector-pmu-events
