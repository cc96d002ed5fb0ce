// Searching and grouping event types, for the picker and the catalog alike.

import type { EventType } from "./types";

/** The catalog may have 10,000 types. A search finds the others. */
const MOST_SHOWN = 300;

export interface Found {
  /** By the first part of their names. */
  groups: [string, EventType[]][];
  /** What to say if nothing was found, or more than is shown. */
  remark: string;
}

export function search(catalog: EventType[], query: string): Found {
  const words = query.toLowerCase().split(/\s+/);
  const matches = catalog.filter((type) => {
    const text = `${type.name} ${type.description ?? ""}`.toLowerCase();
    return words.every((word) => text.includes(word));
  });
  const groups = Map.groupBy(matches.slice(0, MOST_SHOWN), (type) => type.name.replace(/\..*/, ""));
  const more = matches.length > MOST_SHOWN ? `Search to find the other ${matches.length - MOST_SHOWN}.` : "";
  return { groups: [...groups], remark: matches.length === 0 ? "No event type matches." : more };
}
