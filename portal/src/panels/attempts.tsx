import { formatDuration, formatTime, sentence } from "../format";
import type { Attempt } from "../types";
import { Code } from "../ui/code";
import { h } from "../ui/dom";
import { icon } from "../ui/icon";
import { Badge, Card, Empty, Facts } from "../ui/widgets";
import { responseOf } from "./status";

function Entry({ attempt, isOpen }: { attempt: Attempt; isOpen: boolean }) {
  const headers = Object.entries(attempt.response_headers ?? {}).map(([name, value]) => (
    <div>
      <code>{`${name}: ${value}`}</code>
    </div>
  ));
  const facts = {
    Error: attempt.error && sentence(attempt.error),
    "Sent to": attempt.url,
    "Response headers": headers.length > 0 && headers,
    "Response body": attempt.response_body && <Code what="response body" text={attempt.response_body} />,
  };
  return (
    <details class="entry" data-key={attempt.id} open={isOpen}>
      <summary>
        {icon("chevron")}
        <strong>Attempt {attempt.number}</strong>
        <Badge tone={attempt.error_kind ? "bad" : "good"} icon={attempt.error_kind ? "cross" : "check"}>
          {responseOf(attempt)}
        </Badge>
        <span class="muted grow">{formatDuration(attempt.duration_ms)}</span>
        <span class="muted">{formatTime(attempt.started_at)}</span>
      </summary>
      <Facts facts={facts} />
    </details>
  );
}

export function Attempts({ attempts }: { attempts: Attempt[] }) {
  return (
    <Card title="Attempts">
      {attempts.map((attempt, at) => (
        <Entry attempt={attempt} isOpen={at === 0} />
      ))}
      {attempts.length === 0 && <Empty icon="clock" title="No attempts" />}
    </Card>
  );
}
