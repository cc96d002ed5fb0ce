// Stacked bars of successes and failures.

import { formatMinute, formatNumber } from "../format";
import type { Bucket } from "../types";
import { h } from "../ui/dom";

/** A round, even number, so that the middle line has a whole label too. */
function ceilingOf(highest: number): number {
  const unit = 10 ** Math.floor(Math.log10(Math.max(highest / 2, 1)));
  return 2 * unit * Math.max(Math.ceil(highest / 2 / unit), 1);
}

const countsOf = (bucket: Bucket) =>
  `${formatNumber(bucket.successes)} succeeded, ${formatNumber(bucket.failures)} failed`;

function Part({ tone, share }: { tone: string; share: number }) {
  const part = <span class={tone} hidden={share === 0} />;
  // Unlike a style attribute, this is allowed under any Content-Security-Policy.
  part.style.height = `${share * 100}%`;
  return part;
}

export function Chart({ series }: { series: Bucket[] }) {
  const ceiling = ceilingOf(Math.max(...series.map((bucket) => bucket.successes + bucket.failures)));
  const bars = series.map((bucket, at) => (
    <div class={at < series.length / 2 ? "bar" : "bar late"}>
      <Part tone="bad" share={bucket.failures / ceiling} />
      <Part tone="good" share={bucket.successes / ceiling} />
      <div class="tip">
        <strong>{formatMinute(bucket.bucket_start)}</strong>
        {countsOf(bucket)}
      </div>
    </div>
  ));
  const marks = [series[0], series[series.length >> 1]].map((bucket) => bucket && formatMinute(bucket.bucket_start));
  const spoken = series.filter((bucket) => bucket.successes + bucket.failures > 0);
  return (
    <div>
      <div class="chart" aria-hidden="true">
        <div class="axis-y">{[ceiling, ceiling / 2, 0].map((value) => h("span", null, formatNumber(value)))}</div>
        <div class="bars">
          {bars}
          {spoken.length === 0 && <p class="muted">No attempts in this period</p>}
        </div>
        <div class="axis-x">{[...marks, "Now"].map((mark) => h("span", null, mark))}</div>
      </div>
      <ul class="unseen" aria-label="Attempts over time">
        {spoken.map((bucket) => h("li", null, `${formatMinute(bucket.bucket_start)}: ${countsOf(bucket)}`))}
      </ul>
    </div>
  );
}
