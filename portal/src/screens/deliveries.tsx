import type { Portal } from "../context";
import { Deliveries } from "../panels/deliveries";
import { h } from "../ui/dom";
import { Heading } from "../ui/widgets";

export function deliveriesScreen(portal: Portal) {
  return (
    <div class="stack">
      <Heading title="Deliveries" about="Each event on its way to each endpoint." />
      <Deliveries portal={portal} title="Newest first" />
    </div>
  );
}
