//! Node selectors, as node affinity, volumes and devices use them.

use serde::{Deserialize, Serialize};

use super::{Node, Requirement};

/// Any one term must match, so a selector without terms matches no node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct NodeSelector {
    #[serde(rename = "nodeSelectorTerms")]
    pub terms: Option<Vec<NodeSelectorTerm>>,
}

impl NodeSelector {
    pub fn terms(&self) -> &[NodeSelectorTerm] {
        self.terms.as_deref().unwrap_or_default()
    }

    pub fn matches(&self, node: &Node) -> bool {
        self.terms().iter().any(|term| term.matches(node))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSelectorTerm {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<Requirement>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub match_fields: Vec<Requirement>,
}

impl NodeSelectorTerm {
    /// Unlike a label selector, an empty term matches nothing.
    pub fn matches(&self, node: &Node) -> bool {
        let names_it = |field: &Requirement| field.key == "metadata.name" && field.accepts(Some(&node.name));
        !(self.match_expressions.is_empty() && self.match_fields.is_empty())
            && self.match_expressions.iter().all(|expression| expression.matches(&node.labels))
            && self.match_fields.iter().all(names_it)
    }
}
