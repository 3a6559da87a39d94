// Tells VS Code where the debug adapter is. All else is in `whyhang dap`.
const vscode = require("vscode");

exports.activate = (context) => {
  const createDebugAdapterDescriptor = ({ workspaceFolder }) => {
    const program = vscode.workspace.getConfiguration("whyhang", workspaceFolder).get("path");
    return new vscode.DebugAdapterExecutable(program, ["dap"], { cwd: workspaceFolder?.uri.fsPath });
  };
  context.subscriptions.push(
    vscode.debug.registerDebugAdapterDescriptorFactory("whyhang", { createDebugAdapterDescriptor }),
  );
};
