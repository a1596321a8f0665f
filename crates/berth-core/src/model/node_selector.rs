//! Node selectors, as node affinity, volumes and devices use them.

use serde::{Deserialize, Serialize};

use super::{HOSTNAME, Name, Node, Operator, Requirement};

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

    /// Whether every term asks for one and the same node, by its name or its host name.
    pub fn names_one_node(&self) -> bool {
        let mut names = self.terms().iter().map(NodeSelectorTerm::only_node);
        names.next().flatten().is_some_and(|first| names.all(|name| name == Some(first)))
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
    fn only_node(&self) -> Option<&Name> {
        let host_names = self.match_expressions.iter().filter(|expression| expression.key == HOSTNAME);
        self.match_fields.iter().chain(host_names).find_map(|requirement| {
            match requirement.values.as_slice() {
                [name] if requirement.operator == Operator::In => Some(name),
                _ => None,
            }
        })
    }

    /// Unlike a label selector, an empty term matches nothing.
    pub fn matches(&self, node: &Node) -> bool {
        let names_it = |field: &Requirement| field.key == "metadata.name" && field.accepts(Some(&node.name));
        !(self.match_expressions.is_empty() && self.match_fields.is_empty())
            && self.match_expressions.iter().all(|expression| expression.matches(&node.labels))
            && self.match_fields.iter().all(names_it)
    }
}
