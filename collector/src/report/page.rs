//! One HTML file that needs no other. The table's names reach it only as JSON, and its script
//! shows them only as text.

use super::{charts::Charts, sheet::Sheet};

/// Few enough for a browser to sort at once, and for the page to be sent by mail.
const MAX_LINES: usize = 2000;

/// Cuts the table to what a page holds, and says so.
pub fn shorten(sheet: &mut Sheet) {
    if sheet.lines.len() > MAX_LINES {
        let all = sheet.lines.len();
        sheet.notes.push(format!(
            "The table has the first {MAX_LINES} of {all} lines; the other formats have them all."
        ));
        sheet.lines.truncate(MAX_LINES);
    }
}

/// `comparison` is HTML for the top of the page.
pub fn render(sheet: &Sheet, charts: &Charts, comparison: &str) -> String {
    // Without a `<`, nothing in it can end the element or begin a comment.
    let data = serde_json::to_string(&(sheet, charts)).unwrap_or_default().replace('<', "\\u003c");
    format!(
        include_str!("page/page.html"),
        style = include_str!("page/page.css"),
        script = include_str!("page/page.js"),
        comparison = comparison,
        data = data
    )
}
