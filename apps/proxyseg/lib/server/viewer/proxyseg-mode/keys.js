// Keyboard shortcuts, and the card that lists them.
import { button, element } from "./dom.js";

const CT_WINDOWS = { Abdomen: [-160, 240], Liver: [-15, 175], Bone: [-450, 1350], Lung: [-1350, 150] };
const POINTER = [
  ["Click", "Add to the selected organ"],
  ["Shift + click", "Take away"],
  ["Wheel", "Scroll"],
  ["Right drag", "Zoom"],
  ["Middle drag", "Pan"],
  ["Ctrl + drag", "Window"],
];

export function windowsOf({ modality, window: [low, high] }) {
  return modality === "CT" ? CT_WINDOWS : { Whole: [low, high], Dark: [low, (low + high) / 2] };
}

export function bindKeys(session, views) {
  const resize = (factor) => session.set({ brushMm: Math.max(1, Math.min(40, session.brushMm * factor)) });
  const shortcuts = [
    ["a", "Auto", () => session.auto()],
    ["c", "Click tool", () => session.set({ tool: "click" })],
    ["b", "Brush", () => session.set({ tool: "brush" })],
    ["e", "Eraser", () => session.set({ tool: "eraser" })],
    ["[", "Smaller brush", () => resize(0.8)],
    ["]", "Larger brush", () => resize(1.25)],
    ["f", "Fill between slices", () => session.fill()],
    ["h", "Hide or show the organs", () => session.set({ hidden: !session.hidden })],
    ["arrowup", "Next slice", () => views.step(1)],
    ["arrowdown", "Previous slice", () => views.step(-1)],
    ...Object.entries(windowsOf(session.scan)).map((
      [name, range],
      at,
    ) => [`${at + 1}`, `${name} window`, () => views.setWindow(range)]),
    ["ctrl + z", "Undo", () => session.undo()],
    ["ctrl + y", "Redo", () => session.redo()],
    ["ctrl + enter", "Submit", () => session.submit()],
    ["n", "Next case", () => session.open()],
    ["?", "This card", () => card.open ? card.close() : card.showModal()],
  ];
  const rows = [...POINTER, ...shortcuts].map(([keys, meaning]) =>
    element(
      "tr",
      {},
      element("td", {}, element("kbd", {}, keys.replace("arrow", ""))),
      element("td", {}, meaning),
    )
  );
  const card = element(
    "dialog",
    { ariaLabel: "Shortcuts" },
    element("table", {}, ...rows),
    button("Close", () => card.close()),
  );

  addEventListener("keydown", (event) => {
    if (session.isDrawing || event.target.matches?.("input[type=text], select")) return;
    const pressed = `${event.ctrlKey || event.metaKey ? "ctrl + " : ""}${event.key.toLowerCase()}`;
    const wanted = pressed === "ctrl + z" && event.shiftKey ? "ctrl + y" : pressed;
    const shortcut = shortcuts.find(([keys]) => keys === wanted);
    if (shortcut) event.preventDefault();
    shortcut?.[2]();
  });
  return card;
}
