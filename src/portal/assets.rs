//! The files of `portal/`, which are compiled in. Its modules are joined here, so that a build needs no Node.

use std::sync::LazyLock;

use sha2::{Digest, Sha256};

macro_rules! source {
    ($name:expr) => {
        include_str!(concat!("../../portal/", $name))
    };
}

macro_rules! modules {
    ($($name:ident)*) => { &[$((concat!("./", stringify!($name), ".js"), source!(concat!(stringify!($name), ".js")))),*] };
}

/// Each comes after those that it imports.
const MODULES: &[(&str, &str)] = modules!(
    dom icons format json api widgets live dialog table fields picker credentials endpoint_form health chart attempts
    deliveries secret send_test verify retry_dead endpoint_list endpoint_details endpoint_page events delivery_page
    catalog element
);
const STYLES: &str = concat!(source!("theme.css"), source!("controls.css"), source!("screens.css"));
const SCRIPT_TYPE: &str = "text/javascript; charset=utf-8";

pub struct Asset {
    path: &'static str,
    pub content_type: &'static str,
    pub text: String,
    pub tag: String,
}

/// A function that runs the module and returns its exports. It knows `import { … } from` and `export <declaration>`.
fn as_function(source: &str) -> String {
    let (mut body, mut exports) = (String::new(), Vec::new());
    let is_comment = |line: &&str| ["/**", "* ", "*/", "//"].iter().any(|start| line.starts_with(start));
    // A line that only begins with a comment is a type cast, or a typed declaration.
    let is_only_comment = |line: &&str| is_comment(line) && line.split_once("*/").is_none_or(|(_, rest)| rest.is_empty());
    for line in source.lines().map(str::trim_start).filter(|line| !["", "*"].contains(line) && !is_only_comment(line)) {
        let line = line.strip_prefix("import ").map_or_else(|| line.into(), |rest| format!("const {rest}"));
        if let Some((names, module)) = line.strip_suffix(';').and_then(|line| line.split_once("} from ")) {
            body += &format!("{names}}} = modules[{module}];");
        } else if let Some(declaration) = line.strip_prefix("export ") {
            let words = declaration.trim_start_matches("async ").split([' ', '(']);
            exports.extend(words.skip(1).take(1).map(String::from));
            body += declaration;
        } else {
            body += &line;
        }
        body.push('\n');
    }
    format!("() => {{\n{body}return {{ {} }};\n}}", exports.join(", "))
}

fn script() -> String {
    let styles = serde_json::Value::from(STYLES.lines().map(str::trim).collect::<Vec<_>>().join("\n"));
    let define = |(name, source): &(&str, &str)| format!("modules[\"{name}\"] = ({})();\n", as_function(source));
    let modules: String = MODULES.iter().map(define).collect();
    format!("(() => {{\n\"use strict\";\nconst modules = {{ \"./styles.js\": {{ css: {styles} }} }};\n{modules}}})();\n")
}

static ALL: LazyLock<[Asset; 4]> = LazyLock::new(|| {
    [
        ("portal.js", SCRIPT_TYPE, script()),
        ("", "text/html; charset=utf-8", source!("page/index.html").into()),
        ("page.js", SCRIPT_TYPE, source!("page/page.js").into()),
        ("page.css", "text/css; charset=utf-8", source!("page/page.css").into()),
    ]
    .map(|(path, content_type, text)| {
        let tag = format!("\"{}\"", hex::encode(&Sha256::digest(&text)[..12]));
        Asset { path, content_type, text, tag }
    })
});

pub fn find(path: &str) -> Option<&'static Asset> {
    (!path.starts_with("api/")).then(|| ALL.iter().find(|asset| asset.path == path)).flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_files_are_ascii_which_every_database_encoding_holds() {
        ALL.iter().for_each(|asset| assert!(asset.text.is_ascii(), "{}", asset.path));
    }

    #[test]
    fn every_module_is_listed_after_those_that_it_imports() {
        let mut defined = vec!["./styles.js"];
        for (name, source) in MODULES {
            for imported in source.lines().filter_map(|line| line.strip_suffix("\";")?.split("} from \"").nth(1)) {
                assert!(defined.contains(&imported), "{name} comes before {imported}");
            }
            defined.push(name);
        }
    }
}
