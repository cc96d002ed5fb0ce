import type { Portal } from "../context";
import { fill, h, uniqueId } from "../ui/dom";
import { textInput } from "../ui/inputs";

const TYPING_PAUSE_MS = 300;

/** Suggests the catalog's names but takes any, since an event need not be in the catalog. */
export function eventTypeFilter(portal: Portal, changed: () => void) {
  const suggestions = <datalist id={uniqueId()} />;
  let timer = 0;
  const oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(changed, TYPING_PAUSE_MS);
  };
  const input = textInput({ "aria-label": "Event type", placeholder: "Any event type", list: suggestions.id, oninput });
  const suggest = async () => {
    const catalog = await portal.catalog().catch(() => []);
    fill(
      suggestions,
      catalog.map((type) => <option value={type.name} />),
    );
  };
  input.addEventListener("focus", suggest, { once: true });
  return { element: [input, suggestions], read: () => input.value.trim() };
}
