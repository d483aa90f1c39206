//! Splits Rust source into the tokens that matter for imports.

/// Names, `::` and single punctuation marks. Comments, literals and test code are left out.
pub fn production_tokens(source: &str) -> Vec<&str> {
    let all = tokens(source);
    let mut kept = Vec::new();
    let mut rest = all.as_slice();
    while let Some(&token) = rest.first() {
        if starts_with_test_attribute(rest) {
            rest = &rest[item_length(rest)..];
        } else {
            kept.push(token);
            rest = &rest[1..];
        }
    }
    kept
}

pub fn is_name(token: &str) -> bool {
    token.starts_with(|first: char| first.is_alphabetic() || first == '_')
}

fn tokens(source: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    let mut rest = source.trim_start();
    while let Some(first) = rest.chars().next() {
        if let Some(length) = comment_length(rest).or_else(|| literal_length(rest)) {
            rest = rest[length..].trim_start();
            continue;
        }
        let length = if rest.starts_with("::") { 2 } else { word_length(rest) };
        let (token, after) = rest.split_at(length.max(first.len_utf8()));
        tokens.push(token);
        rest = after.trim_start();
    }
    tokens
}

fn word_length(text: &str) -> usize {
    text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len())
}

fn comment_length(text: &str) -> Option<usize> {
    if text.starts_with("//") {
        return Some(text.find('\n').unwrap_or(text.len()));
    }
    if !text.starts_with("/*") {
        return None;
    }
    // Block comments nest.
    let mut end = 2;
    while !text[end..].starts_with("*/") {
        let rest = &text[end..];
        end += if rest.starts_with("/*") {
            comment_length(rest)?
        } else {
            rest.chars().next()?.len_utf8()
        };
    }
    Some(end + 2)
}

/// The length of the string, character or lifetime that `text` starts with, if it does.
fn literal_length(text: &str) -> Option<usize> {
    let (prefix, after_prefix) = text.split_at(word_length(text));
    if ["r", "br", "cr"].contains(&prefix) {
        let quoted = after_prefix.trim_start_matches('#');
        let closing = format!("\"{}", "#".repeat(after_prefix.len() - quoted.len()));
        let (_, rest) = quoted.strip_prefix('"')?.split_once(&closing)?;
        return Some(text.len() - rest.len());
    }
    let mut chars = text.chars();
    let quote = chars.next().filter(|first| ['"', '\''].contains(first))?;
    let is_lifetime = quote == '\'' && !text.starts_with("'\\") && text.chars().nth(2)? != '\'';
    if is_lifetime {
        return Some(1 + word_length(chars.as_str()));
    }
    loop {
        match chars.next()? {
            '\\' => _ = chars.next(),
            other if other == quote => return Some(text.len() - chars.as_str().len()),
            _ => {}
        }
    }
}

fn starts_with_test_attribute(tokens: &[&str]) -> bool {
    match tokens {
        ["#", "[", "cfg", "(", condition @ ..] => {
            matches!(condition, ["test", ..] | ["all", "(", "test", ..])
        }
        _ => false,
    }
}

/// The length of the item, field or statement that `tokens` starts with, attributes included.
fn item_length(tokens: &[&str]) -> usize {
    let mut depth = 0;
    // A comma ends a field or a variant, but not the head of an item with type parameters.
    let mut has_keyword = false;
    for (at, &token) in tokens.iter().enumerate() {
        match (token, depth) {
            (")" | "]" | "}", 0) => return at,
            (";", 0) | ("}", 1) => return at + 1,
            (",", 0) if !has_keyword => return at + 1,
            ("(" | "[" | "{", _) => depth += 1,
            (")" | "]" | "}", _) => depth -= 1,
            ("fn" | "impl" | "struct" | "enum" | "type" | "const" | "static" | "let", 0) => {
                has_keyword = true;
            }
            _ => {}
        }
    }
    tokens.len()
}
