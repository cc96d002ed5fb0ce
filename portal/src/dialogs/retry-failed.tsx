import type { Portal } from "../context";
import { count, DAY, MINUTE } from "../format";
import { openDialog } from "../ui/dialog";
import { h } from "../ui/dom";
import { Labelled } from "../ui/inputs";

/** The form that a datetime-local input takes. */
const localMinute = (time: number) =>
  new Date(time - new Date(time).getTimezoneOffset() * MINUTE).toISOString().slice(0, "2000-01-01T00:00".length);

export function retryFailed(portal: Portal, endpointId: string): void {
  const since = h("input", { type: "datetime-local", value: localMinute(Date.now() - DAY) });
  let queued = 0;
  openDialog(portal, {
    title: "Retry failed deliveries",
    action: "Retry deliveries",
    body: [
      <p>Deliveries that have used up their retries are sent again, with the same webhook ID as before.</p>,
      <Labelled label="Failed since" hint="In your local time." control={since} />,
    ],
    async submit() {
      if (!since.value) throw new Error("enter a date and a time");
      const body = { since: new Date(since.value).toISOString() };
      let portion: { queued: number; has_more: boolean };
      do {
        portion = await portal.api.post(`endpoints/${endpointId}/retry-dead`, body);
        queued += portion.queued;
      } while (portion.has_more && since.isConnected);
      portal.toast(
        queued ? `${count(queued, "delivery", "deliveries")} queued.` : "No delivery has failed since then.",
      );
    },
  });
}
