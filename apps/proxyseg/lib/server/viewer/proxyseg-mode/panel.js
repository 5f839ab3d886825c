// The side panel.
import { call } from "./api.js";
import { button, element } from "./dom.js";
import { bindKeys, windowsOf } from "./keys.js";

const TOOLS = { click: "Click", brush: "Brush", eraser: "Eraser" };
const FORMATS = { rtstruct: "RTSTRUCT", seg: "DICOM SEG", nifti: "NIfTI", "seg.nrrd": "Slicer (.seg.nrrd)" };
const TRAINING_SECONDS = 5;

const row = (...children) => element("div", { className: "line" }, ...children);
const option = (value, label, disabled = false) => element("option", { value, disabled }, label);

function checkbox(label, onchange) {
  const input = element("input", { type: "checkbox", onchange: () => onchange(input.checked) });
  return [input, element("label", {}, input, label)];
}

// A list that acts on a choice, and then shows its title again.
function menu(title, options, onchoose) {
  const list = element("select", { ariaLabel: title }, option("", title), ...options);
  list.onchange = () => {
    onchoose(list.value);
    list.value = "";
    list.blur();
  };
  return list;
}

export class Panel {
  organs = element("div", { role: "listbox", ariaLabel: "Organs" });
  slices = element("div", { className: "slices" });
  message = element("p", { role: "status" });
  training = element("p", { className: "quiet" });
  busy = element("progress", { ariaLabel: "Working" });

  constructor(session, views) {
    Object.assign(this, { session, views });
    const { scan } = session;
    const card = bindKeys(session, views);
    const file = element("input", { type: "file", hidden: true });
    file.onchange = () => session.load(file.files[0]).then(() => file.value = "");
    const name = element("input", { type: "text", placeholder: "Add an organ", ariaLabel: "Add an organ" });
    name.onkeydown = ({ key }) => {
      if (key !== "Enter") return;
      session.add(name.value);
      name.value = "";
      name.blur();
    };
    this.tools = Object.entries(TOOLS).map(([tool, label]) =>
      Object.assign(button(label, () => session.set({ tool })), { tool })
    );
    this.size = element("input", { type: "range", min: 1, max: 40, ariaLabel: "Brush size" });
    this.size.oninput = () => session.set({ brushMm: Number(this.size.value) });
    this.undo = button("Undo", () => session.undo());
    this.redo = button("Redo", () => session.redo());
    const [partly, partlyLabel] = checkbox("Only partly contoured", (partly) => session.change({ partly }));
    this.partly = partly;
    const windows = windowsOf(scan);
    const formats = Object.entries(FORMATS).map(([key, label]) =>
      option(key, label, /^(seg|rtstruct)$/.test(key) && !scan.is_dicom)
    );
    const revert = () => confirm("Discard your unsubmitted work on this case?") && session.revert();
    const logOut = element(
      "form",
      { method: "post", action: "/logout" },
      element("button", {}, `Log out ${scan.account}`),
    );

    this.root = element(
      "div",
      { className: "stack" },
      row(this.#casePicker(), button("?", () => card.showModal(), "Shortcuts")),
      Object.assign(button("Auto", () => session.auto(), "Fill every empty organ (A)"), {
        className: "main",
      }),
      this.organs,
      name,
      row(...this.tools),
      this.size,
      row(
        button("Fill between slices", () => session.fill()),
        checkbox("to the ends", (extend) => session.set({ extend }))[1],
      ),
      this.slices,
      partlyLabel,
      row(
        this.undo,
        this.redo,
        button("Clear", () => session.clear(), "Empty the selected organ"),
        button("Revert", revert),
      ),
      row(
        menu(
          "Window",
          Object.keys(windows).map((key) => option(key, key)),
          (key) => views.setWindow(windows[key]),
        ),
        menu("Download", formats, (format) => session.download(format)),
        button("Load", () => file.click(), "Load contours from RTSTRUCT, SEG or NIfTI"),
      ),
      row(
        Object.assign(button("Submit", () => session.submit()), { className: "main" }),
        button("Next", () => session.open()),
      ),
      this.busy,
      this.message,
      this.training,
      ...(scan.account ? [logOut] : []),
      file,
      card,
    );
    session.addEventListener("change", () => this.#update());
    this.#update();
    this.#watchTraining();
  }

  #casePicker() {
    const cases = element("datalist", { id: "proxyseg-cases" });
    const input = element("input", {
      type: "text",
      placeholder: this.session.scan.id,
      ariaLabel: "Case",
      title: "Open another case",
    });
    input.setAttribute("list", cases.id);
    input.onfocus = input.oninput = async () => {
      const found = await call("GET", "/viewer/cases", undefined, { containing: input.value });
      cases.replaceChildren(
        ...found.map(({ id, labelled, description }) =>
          option(id, `${description ?? ""}${labelled ? " (submitted)" : ""}`)
        ),
      );
    };
    input.onchange = () =>
      [...cases.options].some(({ value }) => value === input.value) && this.session.open(input.value);
    return element("span", { className: "case" }, input, cases);
  }

  #update() {
    const { session } = this;
    this.organs.replaceChildren(...session.organs.map((organ) => this.#organRow(organ)));
    for (const each of this.tools) each.ariaPressed = each.tool === session.tool;
    Object.assign(this.size, { value: session.brushMm, disabled: session.tool === "click" });
    this.undo.disabled = !session.undos.length;
    this.redo.disabled = !session.redos.length;
    this.partly.checked = session.organ.partly;
    this.busy.style.visibility = session.waiting ? "visible" : "hidden";
    this.message.textContent = session.message.text ?? "";
    this.message.role = session.message.isError ? "alert" : "status";

    const { axis, drawn_slices: drawn = [], suggested_slice: suggested } = session.organ.advice ?? {};
    const jump = (label, slice) => button(label, () => this.views.showSlice(axis, slice));
    this.slices.replaceChildren(
      ...(drawn.length ? ["Drawn:"] : []),
      ...drawn.map((slice) => jump(this.views.sliceNumber(axis, slice), slice)),
      ...(Number.isInteger(suggested)
        ? [jump(`Draw next: ${this.views.sliceNumber(axis, suggested)}`, suggested)]
        : []),
    );
  }

  #organRow({ name, colour, runs }) {
    const { session } = this;
    const mask = session.mask(name);
    const swatch = element("i");
    swatch.style.background = `rgb(${colour})`;
    const volume = runs ? `${(mask.count * session.scan.voxel_ml).toFixed(1)} ml` : "";
    const onclick = () => {
      session.set({ selected: name });
      if (runs) this.views.goTo(mask.middle);
    };
    const label = element("span", { title: name }, name);
    return element(
      "button",
      { role: "option", ariaSelected: name === session.selected, onclick },
      swatch,
      label,
      volume,
    );
  }

  async #watchTraining() {
    const stats = await call("GET", "/info/").then((info) => info.train_stats.segmenter, () => ({}));
    const now = "training" in stats ? `Training ${stats.training}: ${stats.epoch}%. ` : "";
    this.training.textContent = now +
      (stats.summary ? `Auto has ${stats.summary}` : now ? "" : "Auto has not yet learned from your cases.");
    setTimeout(() => this.#watchTraining(), 1000 * TRAINING_SECONDS);
  }
}
