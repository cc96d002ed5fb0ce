// The JSX factory, which makes real elements. Text only ever becomes text nodes, so no data can become markup.

export type Child = Node | string | number | false | null | undefined | Child[];

type Text = "id" | "class" | "part" | "role" | "title" | "type" | "name" | "value" | "for" | "list" | "scope";
type FormText = "placeholder" | "autocomplete" | "spellcheck" | "inputmode" | "datetime" | "max";
type Flag = "checked" | "disabled" | "hidden" | "open" | "novalidate" | "autofocus";

export type Attributes = Partial<
  Record<Text | FormText | `aria-${string}` | `data-${string}`, string> &
    Record<Flag, boolean> &
    Record<"tabindex" | "rows", number> &
    Record<`on${"click" | "input" | "change" | "submit" | "toggle" | "close"}`, (event: Event) => unknown> & {
      onkeydown: (event: KeyboardEvent) => unknown;
      children: Child;
    }
>;

declare global {
  namespace JSX {
    type Element = HTMLElement;
    type IntrinsicElements = Record<keyof HTMLElementTagNameMap, Attributes>;
    interface ElementChildrenAttribute {
      children: Child;
    }
  }
}

function nodesOf(child: Child): (Node | string)[] {
  if (Array.isArray(child)) return child.flatMap(nodesOf);
  if (child === false || child === null || child === undefined || child === "") return [];
  return [child instanceof Node ? child : String(child)];
}

export function fill(element: Element, ...children: Child[]): void {
  element.replaceChildren(...nodesOf(children));
}

export function h<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  attributes?: Attributes | null,
  ...children: Child[]
): HTMLElementTagNameMap[Tag];
export function h(tag: (props: never) => HTMLElement, props: object | null, ...children: Child[]): HTMLElement;
export function h(tag: string | ((props: never) => HTMLElement), props?: object | null, ...children: Child[]) {
  if (typeof tag === "function") return tag({ ...props, children } as never);
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(props ?? {})) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  fill(element, children);
  return element;
}

let lastId = 0;

export const uniqueId = () => `id-${++lastId}`;
