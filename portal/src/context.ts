// What every screen, panel and dialog is given.

import type { Api } from "./api";
import type { Endpoint, EventType, Scope, Session } from "./types";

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

/** An endpoint without a URL has a destination, which the sender manages. */
export const mayChange = (portal: Portal, { url }: Endpoint) => portal.may("write") && url !== null;
