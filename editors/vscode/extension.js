// Tells VS Code where the debug adapter is. All else is in `whyhang dap`.
const { spawnSync } = require("child_process");
const vscode = require("vscode");

exports.activate = (context) => {
  const createDebugAdapterDescriptor = ({ workspaceFolder }) => {
    const program = vscode.workspace.getConfiguration("whyhang", workspaceFolder).get("path");
    const options = { cwd: workspaceFolder?.uri.fsPath };
    // VS Code itself says nothing of an adapter that it cannot start.
    if (spawnSync(program, ["dap", "--help"], options).status !== 0) {
      throw new Error(`Cannot run \`${program} dap\`. Set whyhang.path to the program's full path.`);
    }
    return new vscode.DebugAdapterExecutable(program, ["dap"], options);
  };
  context.subscriptions.push(
    vscode.debug.registerDebugAdapterDescriptorFactory("whyhang", { createDebugAdapterDescriptor }),
  );
};
