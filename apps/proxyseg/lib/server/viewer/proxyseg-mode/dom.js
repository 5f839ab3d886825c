// Children are nodes or text, never markup.
export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function button(label, onclick, title = "") {
  return element("button", { type: "button", onclick, title }, label);
}
