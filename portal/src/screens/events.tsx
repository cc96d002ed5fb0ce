import type { Portal } from "../context";
import { eventTypeFilter } from "../panels/event-type-filter";
import type { Message, Page } from "../types";
import { Link } from "../ui/buttons";
import { fill, h } from "../ui/dom";
import { type Column, PagedTable } from "../ui/table";
import { Ago, Badge, Card, Empty, Heading } from "../ui/widgets";

export function eventsScreen(portal: Portal) {
  const eventType = eventTypeFilter(portal, show);
  const results = <div />;
  const columns: Column<Message>[] = [
    {
      title: "Event",
      class: "main",
      cell: (message) => [
        <Link onclick={() => portal.open("event", message.id)}>{message.event_type}</Link>,
        message.is_test && [" ", <Badge tone="plain">Test</Badge>],
        <div class="muted">{message.subject}</div>,
      ],
    },
    { title: "ID", class: "wide-only muted", cell: (message) => <code>{message.id}</code> },
    { title: "Created", class: "end muted", cell: (message) => <Ago time={message.created_at} /> },
  ];

  function show() {
    const event_type = eventType.read();
    const load = (cursor?: string) => portal.api.get<Page<Message>>("messages", { event_type, cursor });
    const empty = () => <Empty icon="list" title={event_type ? "No event of this type" : "No events yet"} />;
    fill(results, <PagedTable label="Events" columns={columns} load={load} empty={empty} />);
  }

  show();
  return (
    <div class="stack">
      <Heading title="Events" about="What has happened in your account, whether an endpoint listened or not." />
      <Card title="Newest first" actions={eventType.element}>
        {results}
      </Card>
    </div>
  );
}
