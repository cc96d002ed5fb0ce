//! The subschemas of a JSON Schema, and the references between them.

use std::collections::{BTreeSet, HashMap};

use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::policy::error::{Code, Error, Result, quote};

pub const ROOT: usize = 0;
/// These two bound the chains of references that the validator follows by recursion when it is built and dropped.
const MAX_TARGETS: usize = 500;
const MAX_REF_DEPTH: usize = 16;
const DRAFTS: [&str; 4] = ["draft/2020-12", "draft/2019-09", "draft-07", "draft-06"];

/// How a subschema is held by its parent.
#[derive(Clone, Copy, PartialEq)]
pub enum Slot<'a> {
    Only,
    Index(usize),
    Name(&'a str),
}

pub struct Child<'a> {
    pub keyword: &'a str,
    pub slot: Slot<'a>,
    pub node: usize,
}

pub struct Node<'a> {
    pub schema: &'a Value,
    pub pointer: String,
    pub children: Vec<Child<'a>>,
    /// The node that `$ref` names.
    pub target: Option<usize>,
}

impl<'a> Node<'a> {
    pub fn under(&self, keyword: &str) -> impl Iterator<Item = &Child<'a>> {
        self.children.iter().filter(move |child| child.keyword == keyword)
    }

    pub fn only(&self, keyword: &str) -> Option<usize> {
        self.under(keyword).find(|child| child.slot == Slot::Only).map(|child| child.node)
    }

    /// The last part of the pointer, which for a definition is its name.
    pub fn label(&self) -> &str {
        self.pointer.rsplit('/').next().unwrap_or_default()
    }

    pub fn refuse(&self, problem: &str, hint: &str) -> Error {
        Code::InvalidOption.error(format!("{}: {problem}", dotted("schema", &self.pointer)), hint)
    }
}

pub struct Graph<'a> {
    pub nodes: Vec<Node<'a>>,
    /// The root, and every node that a `$ref` names.
    pub named: BTreeSet<usize>,
    /// Before draft 2019-09, a `$ref` hides the keywords beside it.
    pub ref_stands_alone: bool,
}

impl<'a> Graph<'a> {
    /// Refuses every reference whose target the document alone does not fix.
    pub fn read(schema: &'a Value) -> Result<Self> {
        let ref_stands_alone = schema["$schema"].as_str().is_some_and(|draft| draft.contains("/draft-0"));
        let mut graph = Self { nodes: Vec::new(), named: BTreeSet::from([ROOT]), ref_stands_alone };
        graph.add(schema, String::new(), 0)?;
        graph.link()?;
        Ok(graph)
    }

    fn add(&mut self, schema: &'a Value, pointer: String, depth: usize) -> Result<usize> {
        let index = self.nodes.len();
        self.nodes.push(Node { schema, pointer: pointer.clone(), children: Vec::new(), target: None });
        check_keywords(&self.nodes[index], depth)?;
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            for (slot, subschema) in subschemas(keyword, value) {
                let pointer = match slot {
                    Slot::Only => format!("{pointer}/{keyword}"),
                    Slot::Index(index) => format!("{pointer}/{keyword}/{index}"),
                    Slot::Name(name) => format!("{pointer}/{keyword}/{}", name.replace('~', "~0").replace('/', "~1")),
                };
                let node = self.add(subschema, pointer, depth + 1)?;
                self.nodes[index].children.push(Child { keyword, slot, node });
            }
        }
        Ok(index)
    }

    fn link(&mut self) -> Result<()> {
        let mut fragments = HashMap::new();
        for (index, node) in self.nodes.iter().enumerate() {
            let anchor = node.schema["$anchor"].as_str().filter(|anchor| anchor.starts_with(char::is_alphabetic));
            for fragment in anchor.into_iter().chain([node.pointer.as_str()]) {
                if fragments.insert(fragment.to_owned(), index).is_some() {
                    return Err(node.refuse("the $anchor is used twice", "Give each $anchor a name of its own."));
                }
            }
        }
        for node in &mut self.nodes {
            let Some(reference) = node.schema["$ref"].as_str() else { continue };
            let Some(fragment) = reference.strip_prefix('#') else {
                return Err(node.refuse(
                    "a $ref must start with #, as nothing is fetched",
                    "Copy the other schema under $defs, and refer to it as #/$defs/NAME.",
                ));
            };
            let Some(&target) = fragments.get(percent_decode_str(fragment).decode_utf8_lossy().as_ref()) else {
                let problem = format!("the $ref {} names no subschema", quote(reference));
                return Err(node.refuse(&problem, "Put the target under $defs, and refer to it as #/$defs/NAME."));
            };
            node.target = Some(target);
            self.named.insert(target);
            if self.named.len() > MAX_TARGETS {
                let problem = format!("$ref names more than {MAX_TARGETS} different subschemas");
                return Err(node.refuse(&problem, "Write the small ones where they are used."));
            }
        }
        Ok(())
    }
}

fn check_keywords(node: &Node, depth: usize) -> Result<()> {
    let has = |keyword: &&str| node.schema.get(keyword).is_some();
    if let Some(keyword) = ["$dynamicRef", "$dynamicAnchor", "$recursiveRef"].into_iter().find(has) {
        return Err(node.refuse(&format!("{keyword} is not supported"), "Use $ref and $anchor."));
    }
    if let Some(keyword) = ["$id", "$schema"].into_iter().find(has).filter(|_| depth > 0) {
        return Err(node.refuse(&format!("{keyword} is allowed only at the top"), "Remove it here."));
    }
    if depth > MAX_REF_DEPTH && has(&"$ref") {
        let problem = format!("a $ref stands more than {MAX_REF_DEPTH} subschemas deep");
        return Err(node.refuse(&problem, "Move one of the subschemas around it under $defs."));
    }
    let is_known = |uri: &str| {
        let path = uri.trim_end_matches('#').trim_start_matches("http://").trim_start_matches("https://");
        DRAFTS.iter().any(|draft| path == format!("json-schema.org/{draft}/schema"))
    };
    if node.schema["$schema"].as_str().is_some_and(|uri| !is_known(uri)) {
        let hint = "Use draft 2020-12, 2019-09, 7 or 6, or leave $schema out for 2020-12.";
        return Err(node.refuse("$schema names no supported draft", hint));
    }
    Ok(())
}

fn subschemas<'a>(keyword: &str, value: &'a Value) -> Vec<(Slot<'a>, &'a Value)> {
    let mut found: Vec<_> = match (keyword, value) {
        ("allOf" | "anyOf" | "oneOf" | "prefixItems" | "items", Value::Array(list)) => {
            list.iter().enumerate().map(|(index, schema)| (Slot::Index(index), schema)).collect()
        }
        (
            "properties" | "patternProperties" | "dependentSchemas" | "dependencies" | "$defs" | "definitions",
            Value::Object(map),
        ) => map.iter().map(|(name, schema)| (Slot::Name(name), schema)).collect(),
        ("not" | "if" | "then" | "else" | "contentSchema", _)
        | ("items" | "additionalItems" | "unevaluatedItems" | "contains", _)
        | ("additionalProperties" | "unevaluatedProperties" | "propertyNames", _) => vec![(Slot::Only, value)],
        _ => Vec::new(),
    };
    found.retain(|(_, schema)| schema.is_object() || schema.is_boolean());
    found
}

/// A JSON pointer as a printable path, such as `data.items.0.sku`.
pub fn dotted(root: &str, pointer: &str) -> String {
    let parts = pointer.split('/').skip(1).map(|part| printable(&part.replace("~1", "/").replace("~0", "~"), 80));
    [root.to_owned()].into_iter().chain(parts).collect::<Vec<_>>().join(".")
}

pub fn printable(text: &str, limit: usize) -> String {
    text.chars().take(limit).map(|character| if character.is_control() { '?' } else { character }).collect()
}
