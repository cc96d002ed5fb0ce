// A modal form. The browser traps the focus in it, closes it on Escape and gives the focus back.

import { messageOf } from "../api";
import type { Portal } from "../context";
import { sentence } from "../format";
import { Button, whileBusy } from "./buttons";
import { type Child, fill, h, uniqueId } from "./dom";

interface Options {
  title: string;
  body: Child;
  action: string;
  isDestructive?: boolean;
  /** For a dialog that shows the outcome itself. */
  staysOpen?: boolean;
  submit(): Promise<unknown>;
  /** Returns whether it has shown the error beside a field. */
  showError?(error: unknown): boolean;
}

export function openDialog(portal: Portal, options: Options): void {
  const titleId = uniqueId();
  const problem = <p class="error" role="alert" />;
  const close = () => dialog.close();
  const cancel = <Button onclick={close}>{options.staysOpen ? "Close" : "Cancel"}</Button>;
  const confirm = (
    <Button submits look={options.isDestructive ? "danger" : "primary"}>
      {options.action}
    </Button>
  );

  const submit = async () => {
    fill(problem);
    try {
      await options.submit();
      if (!options.staysOpen) close();
    } catch (error) {
      if (!options.showError?.(error)) fill(problem, sentence(messageOf(error)));
    }
  };
  const onsubmit = (event: Event) => {
    event.preventDefault();
    whileBusy(confirm, submit);
  };
  const onclose = () => {
    dialog.remove();
    portal.refresh();
  };

  const dialog: HTMLDialogElement = h(
    "dialog",
    { "aria-labelledby": titleId, part: "dialog", onclose },
    <form novalidate onsubmit={onsubmit}>
      <h3 id={titleId}>{options.title}</h3>
      <div class="dialog-body">{options.body}</div>
      <div class="dialog-foot">
        {problem}
        {cancel}
        {confirm}
      </div>
    </form>,
  );
  portal.overlays.append(dialog);
  dialog.showModal();
  (dialog.querySelector<HTMLElement>("input, select") ?? (options.isDestructive ? cancel : confirm)).focus();
}
