// What every screen, panel and dialog is given.

import type { Api } from "./api";
import type { EventType, Scope, Session } from "./types";

export type Section = "endpoints" | "deliveries" | "events" | "catalog";
export type Detail = "endpoint" | "delivery" | "event";

export interface Portal {
  api: Api;
  session: Session;
  /** Where dialogs go. */
  overlays: HTMLElement;
  may(scope: Scope): boolean;
  open(detail: Detail, id: string): void;
  /** Returns to the section's list, from a screen whose subject is gone. */
  back(): void;
  /** Reloads what is on screen. */
  refresh(): void;
  toast(message: string): void;
  catalog(): Promise<EventType[]>;
}
