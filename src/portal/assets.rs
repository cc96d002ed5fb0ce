//! The files of `portal/`, which are compiled in.

use std::sync::LazyLock;

use sha2::{Digest, Sha256};

const SCRIPT: &str = "text/javascript; charset=utf-8";

pub struct Asset {
    path: &'static str,
    pub content_type: &'static str,
    pub text: &'static str,
    pub tag: String,
}

static ALL: LazyLock<[Asset; 4]> = LazyLock::new(|| {
    [
        ("portal.js", SCRIPT, include_str!("../../portal/dist/portal.js")),
        ("", "text/html; charset=utf-8", include_str!("../../portal/page/index.html")),
        ("page.js", SCRIPT, include_str!("../../portal/dist/page.js")),
        ("page.css", "text/css; charset=utf-8", include_str!("../../portal/page/page.css")),
    ]
    .map(|(path, content_type, text)| {
        let tag = format!("\"{}\"", hex::encode(&Sha256::digest(text)[..12]));
        Asset { path, content_type, text, tag }
    })
});

pub fn find(path: &str) -> Option<&'static Asset> {
    ALL.iter().find(|asset| asset.path == path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_files_are_ascii_which_every_database_encoding_holds() {
        ALL.iter().for_each(|asset| assert!(asset.text.is_ascii(), "{}", asset.path));
    }
}
