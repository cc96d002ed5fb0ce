// Prints the errors that the official parser finds in the document on stdin, and each message's description.
const { Parser } = require("@asyncapi/parser");

new Parser().parse(require("node:fs").readFileSync(0, "utf8")).then(({ document, diagnostics }) => {
  const errors = diagnostics.filter(({ severity }) => severity === 0).map(({ message, path }) => `${path}: ${message}`);
  const messages = (document?.allMessages().all() ?? []).map((message) => [
    message.name(),
    { description: message.description() ?? null, headers: message.headers().required() },
  ]);
  console.log(JSON.stringify({ errors, messages: Object.fromEntries(messages) }));
});
