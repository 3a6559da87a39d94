//! `set print elements`, which holds for all ranks and outlasts a restart.

use whyhang_model::debug::Action;

use super::DebugSession;

impl DebugSession {
    pub(super) fn set_print_elements(&mut self, count: Option<u32>) {
        self.print_elements = count;
        self.ask(&self.living(), &Action::PrintElements(count));
    }

    pub(super) fn show_print_elements(&mut self) {
        let limit = match self.print_elements {
            None => "200, and large arrays are summarized".to_owned(),
            Some(u32::MAX) => "unlimited".to_owned(),
            Some(count) => count.to_string(),
        };
        self.say(&format!(
            "Limit on string chars or array elements to print is {limit}."
        ));
    }
}
