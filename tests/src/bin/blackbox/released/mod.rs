//! The interface of release 0.1.0, which other programs may rely on.
//!
//! The files in `data/` were captured from that release. More may be added to the interface, but
//! nothing in them may be removed or renamed: if one of these tests fails, fix the program and not
//! the data. No test here depends on the wording of a help text or a message.
//!
//! `collector/tests/released_api.rs` does the same for the library.

mod cgroups;
mod exit_codes;
mod flags;
mod listing;
mod metrics;
#[cfg(feature = "decoders")]
mod otlp;
mod rows;
mod settings;

use exit_codes::*;
use flags::*;
use metrics::*;
use rows::*;
use settings::*;

// Those that need `Host` would be slow in a guest, and do not depend on the kernel.
tests! {
    every_flag_is_accepted needs Host,
    short_flags_and_defaults_are_the_same needs Host,
    operands_and_flags_with_several_values_are_accepted needs Host,
    it_stands_in_for_perf,
    every_configuration_key_is_accepted needs Host,
    every_opentelemetry_variable_is_read needs Host,
    the_tls_and_proxy_variables_are_read needs Curl,
    systemd_is_notified,
    the_user_behind_sudo_is_trusted,
    csv_and_json_rows_keep_their_fields needs Host,
    parquet_keeps_its_columns needs Duckdb,
    lifetime_rows_keep_their_fields,
    sched_list_keeps_its_fields needs Host,
    list_and_doctor_keep_their_keys needs Host,
    an_unsupported_event_keeps_its_status needs NoPmu,
    log_lines_keep_their_keys,
    log_levels_keep_their_names,
    metrics_keep_their_names_types_and_labels,
    routes_keep_their_status_codes,
    otlp_keeps_its_metrics_and_attributes needs Host,
    exit_codes_are_the_same needs Host,
    a_stop_signal_gives_exit_code_0 needs Host,
    a_missing_privilege_gives_exit_code_1 needs Host,
    top_keeps_its_exit_codes needs Tmux,
}

fn otlp_keeps_its_metrics_and_attributes() {
    #[cfg(feature = "decoders")]
    otlp::check();
    #[cfg(not(feature = "decoders"))]
    crate::show("not checked: built without the feature `decoders`");
}

/// The lines of a data file, without comments and blank lines.
fn data_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}
