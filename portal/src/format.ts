// Numbers and times as people read them. The words are English; dates and numbers follow the browser.

export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

const RELATIVE = new Intl.RelativeTimeFormat("en", { numeric: "always" });

export const formatNumber = (value: number) => value.toLocaleString();

export const count = (value: number, one: string, many = `${one}s`) =>
  `${formatNumber(value)} ${value === 1 ? one : many}`;

/** Rounds down, so that 100% means no failure. */
export const formatShare = (share: number) =>
  (Math.floor(share * 1000) / 1000).toLocaleString([], { style: "percent", maximumFractionDigits: 1 });

export const formatDuration = (ms: number) =>
  ms < 1000 ? `${Math.max(Math.round(ms), 1)}\u00a0ms` : `${(ms / 1000).toFixed(1)}\u00a0s`;

export const formatTime = (time: string) =>
  new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

export const formatMinute = (time: string) =>
  new Date(time).toLocaleString([], { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });

export function formatRelative(time: string): string {
  const ahead = Date.parse(time) - Date.now();
  const distance = Math.abs(ahead);
  if (distance < MINUTE) return ahead > 2000 ? "in under a minute" : "just now";
  if (distance < HOUR) return RELATIVE.format(Math.round(ahead / MINUTE), "minute");
  if (distance < DAY) return RELATIVE.format(Math.round(ahead / HOUR), "hour");
  return RELATIVE.format(Math.round(ahead / DAY), "day");
}

/** The server's messages start in lower case and have no full stop. */
export const sentence = (text: string) => text.charAt(0).toUpperCase() + text.slice(1).replace(/\.?$/, ".");
