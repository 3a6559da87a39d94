//! What a test can do with a page in either browser.

use std::path::Path;

use serde_json::{Value, json};

pub trait Tab {
    /// In a window of this width and height.
    fn open_at(&mut self, file: &Path, size: (u32, u32));

    /// That of a script's last expression, or of the promise that it gives.
    #[track_caller]
    fn value(&mut self, expression: &str) -> Value;

    fn click_at(&mut self, point: [f64; 2]);

    /// A character, or a name such as `Tab`.
    fn press(&mut self, key: &str);

    /// The words of each such element that can be seen.
    #[track_caller]
    fn texts(&mut self, selector: &str) -> Vec<String> {
        let texts = self.value(&format!(
            "[...document.querySelectorAll({})].filter(e => e.checkVisibility())
               .map(e => (e.innerText ?? e.textContent).replace(/\\s+/g, ' ').trim())",
            json!(selector)
        ));
        serde_json::from_value(texts).unwrap()
    }

    #[track_caller]
    fn text(&mut self, selector: &str) -> String {
        self.texts(selector).join(" | ")
    }

    #[track_caller]
    fn click(&mut self, selector: &str) {
        let point = self.value(&format!(
            "{{ const element = document.querySelector({});
               element.scrollIntoView({{block: 'center'}});
               const box = element.getBoundingClientRect();
               [box.x + box.width / 2, box.y + box.height / 2] }}",
            json!(selector)
        ));
        self.click_at(serde_json::from_value(point).unwrap());
    }

    /// Waits until all that the last step has set off is on the screen.
    fn settle(&mut self) {
        self.value("new Promise(end => requestAnimationFrame(() => requestAnimationFrame(end)))");
    }
}
