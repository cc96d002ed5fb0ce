// One option of an endpoint in the form, and the error beside it.

import { h, uniqueId } from "../ui/dom";

export interface Field {
  label: string;
  element: HTMLElement;
  /** The value to send, or undefined to leave the option as it is. Throws an Error if the input is unusable. */
  read(): unknown;
}

export function clearErrors(form: HTMLElement): void {
  for (const message of form.querySelectorAll(".field-error")) message.remove();
  for (const control of form.querySelectorAll("[aria-invalid]")) control.removeAttribute("aria-invalid");
}

export function showError(element: Element, text: string): void {
  const message = h("p", { class: "error field-error", role: "alert", id: uniqueId() }, text);
  const control = element.querySelector<HTMLElement>("input, select, textarea, button");
  element.append(message);
  element.closest("details")?.setAttribute("open", "");
  control?.setAttribute("aria-invalid", "true");
  control?.setAttribute("aria-describedby", `${message.id} ${control.id}-hint`);
  control?.focus();
  message.scrollIntoView({ block: "nearest" });
}
