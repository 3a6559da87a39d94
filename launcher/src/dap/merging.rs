//! From each rank's variables to one list, in which a variable has a value for each group of ranks.

use std::collections::{BTreeMap, HashMap};

use whyhang_aggregator::values;
use whyhang_analysis::wording::refusals;
use whyhang_model::debug::inspection::{Children, Variable};
use whyhang_model::debug::{Fact, Facts};
use whyhang_model::{RankSet, Value, printable};

#[derive(Clone)]
pub struct Merged {
    pub name: String,
    /// In the order of their first ranks. There is at least one.
    pub groups: Vec<Group>,
}

#[derive(Clone)]
pub struct Group {
    pub ranks: RankSet,
    pub variable: Variable,
    value: Value,
}

pub fn merge(facts: Facts) -> Vec<Merged> {
    let mut all = Vec::<Merged>::new();
    // A name may occur twice in a rank, where an inner block declares it again.
    let mut known = HashMap::<String, Vec<(usize, RankSet)>>::new();
    for (fact, ranks) in facts.0 {
        let Fact::Variable {
            variable, value, ..
        } = fact
        else {
            continue;
        };
        let namesakes = known.entry(variable.name.clone()).or_default();
        let free = namesakes
            .iter()
            .position(|(_, own)| own.is_disjoint(&ranks));
        let at = free.unwrap_or_else(|| {
            namesakes.push((all.len(), RankSet::default()));
            let (name, groups) = (variable.name.clone(), Vec::new());
            all.push(Merged { name, groups });
            namesakes.len() - 1
        });
        let (index, own) = &mut namesakes[at];
        *own |= &ranks;
        all[*index].groups.push(Group {
            ranks,
            variable,
            value,
        });
    }
    all.iter_mut()
        .for_each(|it| it.groups.sort_by_key(|group| group.ranks.first()));
    all
}

impl Merged {
    /// Why the other ranks have no value stands in its place.
    pub fn add_refusals(&mut self, facts: &Facts) {
        for (fact, ranks) in &facts.0 {
            if let Fact::Refused(why) = fact {
                let value = Value {
                    text: format!("<{}>", refusals::refusal(why)),
                    ..Value::default()
                };
                let (ranks, variable) = (ranks.clone(), Variable::default());
                self.groups.push(Group {
                    ranks,
                    variable,
                    value,
                });
            }
        }
    }

    /// A value that all of `asked` have is shown without them.
    pub fn text(&self, asked: &RankSet) -> String {
        let mut all = BTreeMap::<Value, RankSet>::new();
        for group in &self.groups {
            *all.entry(group.value.clone()).or_default() |= &group.ranks;
        }
        printable(&values::in_one_line(&all, asked))
    }

    pub fn ranks(&self) -> RankSet {
        RankSet::union_of(self.groups.iter().map(|group| &group.ranks))
    }

    /// The variable as the ranks with the most children have it.
    pub fn variable(&self) -> &Variable {
        let all = self.groups.iter().rev().map(|group| &group.variable);
        let fullest = all.max_by_key(|it| (it.children, !it.expression.is_empty()));
        fullest.unwrap_or(&self.groups[0].variable)
    }

    pub fn ranks_with_children(&self) -> RankSet {
        let parents = self
            .groups
            .iter()
            .filter(|it| it.variable.children != Children::None);
        RankSet::union_of(parents.map(|group| &group.ranks))
    }
}
