import { formatNumber } from "../format";
import { isJson, layOut } from "../json";
import { CopyButton } from "./buttons";
import { h } from "./dom";

/** A payload may have 16 MB, which would freeze the page. */
const MOST_SHOWN = 100_000;

/** Shows JSON indented and other text as it is. Copying gives the exact text, which is what was signed. */
export function Code({ what, text }: { what: string; text: string }) {
  const shown = text.slice(0, MOST_SHOWN);
  const pieces = isJson(text) ? layOut(shown) : [{ text: shown }];
  return (
    <div class="code">
      {/* biome-ignore lint/a11y/useSemanticElements: it scrolls, so it takes the focus and needs a name. */}
      <pre tabindex={0} role="group" aria-label={what}>
        {pieces.map((piece) => (piece.kind ? <span class={piece.kind}>{piece.text}</span> : piece.text))}
      </pre>
      <CopyButton what={what} text={() => text} />
      {shown !== text && (
        <p class="hint">These are the first {formatNumber(MOST_SHOWN)} characters. Copy it to get the rest.</p>
      )}
    </div>
  );
}
