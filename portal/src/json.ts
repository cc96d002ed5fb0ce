// JSON whose numbers keep their digits, which JSON.parse alone rounds.

const TOKEN = /"(?:[^"\\]|\\.)*"?|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g;

const { rawJSON } = JSON as { rawJSON?: (text: string) => unknown };

export function parseJson(text: string): unknown {
  return JSON.parse(text, (_, value, context?: { source: string }) =>
    rawJSON && context && Math.abs(typeof value === "number" ? value : 0) > Number.MAX_SAFE_INTEGER
      ? rawJSON(context.source)
      : value,
  );
}

export interface Piece {
  text: string;
  kind?: "key" | "string" | "literal";
}

/** Indents JSON text, which may be cut short, and leaves each token as it is written. */
export function layOut(json: string): Piece[] {
  const tokens = json.match(TOKEN) ?? [];
  let depth = 0;
  const newLine = (step: number) => {
    depth += step;
    return `\n${"  ".repeat(Math.max(Math.min(depth, 40), 0))}`;
  };
  return tokens.map((text, at): Piece => {
    if (text === "{" || text === "[") return { text: text + newLine(1) };
    if (text === "}" || text === "]") return { text: newLine(-1) + text };
    if (text === ",") return { text: text + newLine(0) };
    if (text === ":") return { text: ": " };
    if (text.startsWith('"')) return { text, kind: tokens[at + 1] === ":" ? "key" : "string" };
    return { text, kind: "literal" };
  });
}

export function isJson(text: string): boolean {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}
