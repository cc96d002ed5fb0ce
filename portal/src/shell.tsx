// The title, the tabs and the way between screens, for one session.

import type { Api } from "./api";
import type { Detail, Portal, Section } from "./context";
import { catalogScreen } from "./screens/catalog";
import { deliveriesScreen } from "./screens/deliveries";
import { deliveryScreen } from "./screens/delivery";
import { endpointScreen } from "./screens/endpoint";
import { endpointsScreen } from "./screens/endpoints";
import { eventScreen } from "./screens/event";
import { eventsScreen } from "./screens/events";
import type { EventType, Scope, Session } from "./types";
import { Link } from "./ui/buttons";
import { fill, h } from "./ui/dom";
import { icon } from "./ui/icon";
import { reload } from "./ui/live";

const TOAST_MS = 5000;

const SECTIONS: Record<Section, [string, (portal: Portal) => HTMLElement]> = {
  endpoints: ["Endpoints", endpointsScreen],
  deliveries: ["Deliveries", deliveriesScreen],
  events: ["Events", eventsScreen],
  catalog: ["Catalog", catalogScreen],
};

const DETAILS: Record<Detail, [string, (portal: Portal, id: string) => HTMLElement]> = {
  endpoint: ["Endpoint", endpointScreen],
  delivery: ["Delivery", deliveryScreen],
  event: ["Event", eventScreen],
};

/** Its element is kept, so that going back finds the same filters and page. */
interface Step {
  label: string;
  id?: string;
  element: HTMLElement;
}

export class Shell implements Portal {
  readonly overlays = <div />;
  readonly #toasts = <div class="toasts" role="status" />;
  readonly #tabs = <nav class="tabs" aria-label="Webhook sections" />;
  readonly #stage = <div class="stage" tabindex={-1} />;
  readonly element: HTMLElement;
  #trail: Step[] = [];
  #catalog: Promise<EventType[]> | undefined;

  constructor(
    readonly api: Api,
    readonly session: Session,
  ) {
    for (const [label, screen] of Object.values(SECTIONS)) {
      const onclick = () => this.#show([{ label, element: screen(this) }]);
      this.#tabs.append(h("button", { type: "button", onclick }, label));
    }
    this.overlays.append(this.#toasts);
    this.element = (
      <div>
        <h2 part="title">{session.title}</h2>
        {this.#tabs}
        {this.#stage}
      </div>
    );
    this.#tabs.querySelector("button")?.click();
  }

  may(scope: Scope): boolean {
    return this.session.scopes.includes(scope);
  }

  /** A trail has one screen of each kind, so following links in a circle does not lengthen it. */
  open(detail: Detail, id: string): void {
    const [label, screen] = DETAILS[detail];
    const at = this.#trail.findIndex((step) => step.label === label);
    if (this.#trail[at]?.id === id) this.#returnTo(at);
    else this.#show([...this.#trail.slice(0, at < 0 ? undefined : at), { label, id, element: screen(this, id) }]);
    this.#focusStage();
  }

  back(): void {
    this.#returnTo(0);
  }

  refresh(): void {
    reload(this.#stage);
    // A dialog cannot give the focus back to a button that has gone.
    if (!document.activeElement || document.activeElement === document.body) this.#stage.focus({ preventScroll: true });
  }

  toast(message: string): void {
    const toast = <p>{message}</p>;
    fill(this.#toasts, toast);
    setTimeout(() => toast.remove(), TOAST_MS);
  }

  readonly catalog = (): Promise<EventType[]> => {
    this.#catalog ??= this.api.all<EventType>("event-types").catch((error) => {
      this.#catalog = undefined;
      throw error;
    });
    return this.#catalog;
  };

  #returnTo(at: number): void {
    this.#show(this.#trail.slice(0, at + 1));
    this.#focusStage();
    reload(this.#stage);
  }

  #focusStage(): void {
    this.#stage.focus({ preventScroll: true });
    if (this.#tabs.getBoundingClientRect().top < 0) this.element.scrollIntoView();
  }

  #show(trail: Step[]): void {
    this.#trail = trail;
    const current = trail.at(-1);
    for (const tab of this.#tabs.children) tab.ariaCurrent = tab.textContent === trail[0]?.label ? "true" : null;
    const crumbs = trail.length > 1 && (
      <nav class="crumbs" aria-label="Breadcrumbs">
        {trail
          .slice(0, -1)
          .map((step, at) => [<Link onclick={() => this.#returnTo(at)}>{step.label}</Link>, icon("chevron")])}
        <span aria-current="page">{current?.label}</span>
      </nav>
    );
    fill(this.#stage, crumbs, current?.element);
  }
}
