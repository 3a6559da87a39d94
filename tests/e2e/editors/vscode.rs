//! The extension in VS Code, as code-server serves it to Chromium.

use std::fs;
use std::time::Duration;

use serde_json::json;

use crate::support::browser::Browser;
use crate::support::tab::Tab;
use crate::support::*;

const SOURCE: &str = "examples/c/collective_mismatch.c";

struct Window(Browser);

impl Window {
    /// With the extension, on the folder `job`.
    fn open(sandbox: &Sandbox) -> (Self, Job) {
        let settings = json!({"remote.autoForwardPorts": false, "telemetry.telemetryLevel": "off",
            "workbench.startupEditor": "none", "chat.disableAIFeatures": true,
            "workbench.colorTheme": "Default Light Modern", "editor.minimap.enabled": false,
            "workbench.secondarySideBar.defaultVisibility": "hidden",
            "debug.toolBarLocation": "commandCenter", "editor.stickyScroll.enabled": false,
            "extensions.ignoreRecommendations": true, "extensions.autoCheckUpdates": false});
        fs::create_dir_all(sandbox.path("data/User")).unwrap();
        fs::write(
            sandbox.path("data/User/settings.json"),
            settings.to_string(),
        )
        .unwrap();
        let (tools, pack) = (
            cache("code-server/bin"),
            repository("scripts/pack_extension.py"),
        );
        // With an empty gallery and no telemetry, it asks no other host for anything.
        let server = format!(
            "env PATH={}:$PATH EXTENSIONS_GALLERY={{}} code-server --user-data-dir data \
             --extensions-dir extensions",
            tools.display()
        );
        sandbox.must(&format!(
            "/usr/bin/python3 {} . && {server} --install-extension whyhang-*.vsix",
            pack.display()
        ));
        let mut server = sandbox.start(&format!(
            "{server} --bind-addr 127.0.0.1:0 --disable-telemetry --disable-update-check \
             --disable-workspace-trust job"
        ));
        let address = server.await_line("HTTP server listening on");
        let password = sandbox.must("sed -n 's/^password: //p' .config/code-server/config.yaml");
        let mut window = Self(Browser::start(sandbox));
        window.0.go_to(&address);
        window.0.click("input[type=password]");
        window.enter(password.trim());
        (window, server)
    }

    fn enter(&mut self, text: &str) {
        self.0.type_in(text);
        self.0.press("Enter");
    }

    /// Whether such elements hold the words. The page may still be loading.
    fn check(&mut self, selector: &str, words: &str) -> Result<(), String> {
        let expression = format!(
            "[...document.querySelectorAll({})].filter(it => it.checkVisibility())
               .map(it => it.innerText).join(' | ').replace(/\\s+/g, ' ')",
            json!(selector)
        );
        let options = json!({"returnByValue": true, "expression": expression});
        let text = self.0.call("Runtime.evaluate", options)["result"]["value"].to_string();
        (text.contains(words).then_some(())).ok_or(format!("no {words:?} in {selector}: {text}"))
    }

    #[track_caller]
    fn see(&mut self, selector: &str, words: &str) {
        eventually(|| self.check(selector, words));
    }

    /// `item` is the first that the palette offers for `typed`.
    #[track_caller]
    fn offer(&mut self, typed: &str, item: &str) {
        // Keys and commands begin to work some time after the window shows.
        eventually(|| {
            self.0.press("F1");
            self.0
                .value("document.querySelector('.quick-input-box input')?.select()");
            self.0.type_in(typed);
            let is_offered = (0..50).any(|_| {
                std::thread::sleep(Duration::from_millis(100));
                self.check(".quick-input-list .focused", item).is_ok()
            });
            (is_offered.then_some(())).ok_or(format!("the palette does not offer {item}"))
        });
    }

    #[track_caller]
    fn choose(&mut self, typed: &str, item: &str) {
        self.offer(typed, item);
        self.0.press("Enter");
    }

    #[track_caller]
    fn command(&mut self, name: &str) {
        self.choose(&format!(">{name}"), name);
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let file = format!("{}/vscode.png", env!("CARGO_TARGET_TMPDIR"));
            self.0.screenshot(file.as_ref());
            eprintln!("{file} shows the window");
        }
    }
}

#[test]
#[ignore = "soak"]
fn vs_code_stops_at_a_breakpoint_and_at_a_deadlock() {
    let sandbox = Sandbox::new();
    let name = sandbox.fetch(SOURCE);
    sandbox.must(&format!(
        "mkdir -p job/.vscode && cd job && mv ../{name} . && mpicc.openmpi -g -o app {name}"
    ));
    let launch = json!({"configurations": [{"name": "All ranks", "type": "whyhang",
        "request": "launch", "command": Mpi::OpenMpi4.job(8, "./app"), "cwd": "${workspaceFolder}"}]});
    fs::write(sandbox.path("job/.vscode/launch.json"), launch.to_string()).unwrap();
    let settings = json!({"whyhang.path": sandbox.program});
    fs::write(
        sandbox.path("job/.vscode/settings.json"),
        settings.to_string(),
    )
    .unwrap();
    let (mut window, _server) = Window::open(&sandbox);
    let (stack, variables) = (".debug-call-stack", ".debug-variables");

    window.see(".explorer-folders-view", &name);
    let line = line_of(SOURCE, "if (table_is_stale");
    window.choose(&format!("{name}:{line}"), &name);
    window.see(".statusbar", &format!("Ln {line},"));
    // The extension has been read once its debugger allows breakpoints.
    window.offer(">Debug: Start Debugging", "Start Debugging");
    window.0.press("Escape");
    window.0.press("F9");
    window.0.press("F5");
    window.see(variables, "rank = [0] 0 [1] 1");
    window.0.press("F10");
    window.see(stack, &format!("{}:1", line + 2));

    window.command("Remove All Breakpoints");
    window.0.press("F5");
    window.see(".exception-widget", "rank 2 called MPI_Bcast");
    window.see(stack, "ranks 0-1,3-7");
    window.command("Focus on Debug Console View");
    window.see(".repl", "2 groups");
    window.0.click(".repl-input-wrapper .view-lines");
    window.enter("print table[0] + $rank / 4");
    window.see(".repl", "[4-7] 1");
    if std::env::var_os("UPDATE_PICTURES").is_some() {
        window.0.screenshot(&repository("docs/editor.png"));
    }
    window.enter("focus 5");
    window.see(stack, "ranks 0-1,3-4,6-7");

    window.0.click(".command-center .codicon-debug-stop");
    eventually(|| match sandbox.processes_named("app")[..] {
        [] => Ok(()),
        ref left => Err(format!("{left:?} still run")),
    });
}
