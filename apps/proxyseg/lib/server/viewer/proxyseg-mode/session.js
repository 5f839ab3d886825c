// The case in hand: its organs, their history, and what the annotator can do to them.
import { call, openCase, request } from "./api.js";
import { element } from "./dom.js";
import { Mask } from "./mask.js";

const MOST_UNDOS = 100;
const BLANK = { runs: "", partly: false, foreground: [], background: [], advice: null };

export class Session extends EventTarget {
  tool = "click";
  brushMm = 8;
  extend = false;
  hidden = false;
  waiting = 0;
  undos = [];
  redos = [];
  #masks = new Map();
  #queue = Promise.resolve();
  #drafts = Promise.resolve();
  #drafted;

  constructor(scan) {
    super();
    this.scan = scan;
    this.message = { text: scan.note };
    // A list of organs is never changed, only replaced, so the history can hold it as it is.
    this.#show(this.#drafted = scan.organs.map((organ) => ({ ...BLANK, ...organ })));
    this.selected = this.organs[0].name;
    addEventListener("beforeunload", (event) => this.isSafe || event.preventDefault());
  }

  get organ() {
    return this.organs.find(({ name }) => name === this.selected);
  }

  get isSafe() {
    return this.#drafted === this.organs;
  }

  mask(name = this.selected) {
    if (!this.#masks.has(name)) this.#masks.set(name, new Mask(this.scan.size));
    return this.#masks.get(name);
  }

  set(changes) {
    Object.assign(this, changes);
    this.dispatchEvent(new Event("change"));
  }

  auto() {
    return this.#act(async () => {
      const { organs, made_by } = await call("POST", "/viewer/run/auto", this.#sheet());
      this.#edit(organs);
      return organs.length ? `Made by ${made_by}.` : "There was no empty organ that Auto could find.";
    });
  }

  click(voxel, inside) {
    const name = this.selected;
    return this.#act(async () => {
      const organ = this.organs.find((each) => each.name === name);
      // Clicks that the brush or this one has overruled must not act again.
      const kept = (side, wanted) =>
        organ[side].filter((at) => this.mask(name).has(at) === wanted && `${at}` !== `${voxel}`);
      const clicks = { name, foreground: kept("foreground", true), background: kept("background", false) };
      clicks[inside ? "foreground" : "background"].push(voxel);
      const sheet = { ...this.#sheet(this.#merged([clicks])), selected: name };
      const { organs } = await call("POST", "/viewer/run/click", sheet);
      this.#edit([{ ...organs[0], ...clicks }]);
    });
  }

  finishStroke(axis, slice) {
    const { name, advice } = this.organ;
    const before = advice?.axis === axis ? advice.drawn_slices : [];
    const drawn_slices = [...new Set([...before, slice])].sort((a, b) => a - b);
    this.#edit([{ name, runs: this.mask().settle(), advice: { axis, drawn_slices } }]);
  }

  fill() {
    return this.#act(async () =>
      this.#edit((await call("POST", "/viewer/run/interpolate", this.#sheet())).organs)
    );
  }

  change(changes) {
    const name = this.selected;
    return this.#act(() => this.#edit([{ name, ...changes }]));
  }

  clear() {
    return this.change(BLANK);
  }

  add(name) {
    return this.#act(async () => {
      const organ = await call("POST", "/viewer/organ", { ...this.#sheet(), selected: name });
      if (!this.organs.some((each) => each.name === organ.name)) this.#edit([organ]);
      this.selected = organ.name;
    });
  }

  undo() {
    return this.#act(() => this.#travel(this.undos, this.redos));
  }

  redo() {
    return this.#act(() => this.#travel(this.redos, this.undos));
  }

  load(file) {
    return this.#act(async () => {
      const form = new FormData();
      form.append("file", file);
      for (const { name } of this.organs) form.append("names", name);
      const { organs, guessed } = await call("POST", "/viewer/import", form);
      this.#edit(organs.map((organ) => ({ ...BLANK, ...organ })));
      const names = organs.map(({ name }) => name).join(", ");
      return guessed ? `The file names no organs, so its values were taken as ${names}.` : `Loaded ${names}.`;
    });
  }

  download(format) {
    return this.#act(async () => {
      const reply = await request("POST", "/viewer/export", this.#sheet(), { format });
      const download = decodeURIComponent(reply.headers.get("content-disposition").split("''")[1]);
      element("a", { href: URL.createObjectURL(await reply.blob()), download }).click();
    });
  }

  submit() {
    return this.#act(async () => {
      await this.#drafts;
      const { version, unsent } = await call("PUT", "/viewer/label", this.#sheet());
      [this.scan.base, this.#drafted] = [version, this.organs];
      return `Submitted as version ${version}.${unsent ? " The archive will get it when it answers." : ""}`;
    });
  }

  revert() {
    return this.#act(async () => {
      await this.#drafts;
      await call("DELETE", "/viewer/draft");
      this.#drafted = this.organs;
      location.reload();
    });
  }

  // Without an id, the server chooses.
  open(id) {
    return this.#act(async () => {
      await this.#drafts;
      id ??= (await call("POST", "/viewer/next")).id;
      return id ? openCase({ image: id }) : "No other case is waiting.";
    });
  }

  // One action at a time, each on the result of the last. It may return words to show.
  #act(action) {
    this.set({ waiting: this.waiting + 1 });
    return this.#queue = this.#queue.then(action).then(
      (text) => ({ text }),
      (error) => ({ text: error.message, isError: true }),
    ).then((message) => this.set({ message, waiting: this.waiting - 1 }));
  }

  #sheet(organs = this.organs) {
    return { organs, selected: this.selected, base: this.scan.base, extend: this.extend };
  }

  #merged(changes) {
    const organs = new Map(this.organs.map((organ) => [organ.name, organ]));
    for (const change of changes) {
      organs.set(change.name, { ...BLANK, ...organs.get(change.name), ...change });
    }
    return [...organs.values()];
  }

  #edit(changes) {
    if (!changes.length) return;
    this.undos = [...this.undos.slice(1 - MOST_UNDOS), this.organs];
    this.redos = [];
    this.#show(this.#merged(changes));
    this.#saveDraft();
  }

  #travel(from, to) {
    if (!from.length) return;
    to.push(this.organs);
    this.#show(from.pop());
    this.#saveDraft();
  }

  #show(organs) {
    for (const { name, runs } of organs) this.mask(name).show(runs);
    this.organs = organs;
    this.set({ selected: (this.organ ?? organs[0]).name });
  }

  #saveDraft() {
    this.#drafts = this.#drafts.then(async () => {
      const organs = this.organs;
      if (this.isSafe) return;
      await call("PUT", "/viewer/draft", this.#sheet(organs));
      this.#drafted = organs;
    }).catch((error) => this.set({ message: { text: `Not saved: ${error.message}`, isError: true } }));
  }
}
