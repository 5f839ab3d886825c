// OHIF's three viewports: the organs drawn over them, and the pointer's work in them.
import { element } from "./dom.js";
import { drawOrgans } from "./overlay.js";

// `axis` is across the plane. The camera looks against `normal`, both as signed voxel axes.
export const PLANES = [
  { name: "axial", axis: 2, inPlane: [0, 1], normal: -1, up: [1, -1] },
  { name: "coronal", axis: 1, inPlane: [0, 2], normal: -1, up: [2, 1] },
  { name: "sagittal", axis: 0, inPlane: [1, 2], normal: 1, up: [2, 1] },
];
export const AXES = "ijk";

const across = (axis) => PLANES.find((plane) => AXES[plane.axis] === axis);
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];

class View {
  canvas = element("canvas", { className: "proxyseg-overlay" });
  pointer = null;
  #stroke = null;

  constructor(views, plane, viewport) {
    Object.assign(this, plane, { views, viewport, session: views.session });
    const { steps } = this.session.scan;
    this.mm = steps.map((step) => Math.hypot(...step));
    const direction = (axis, sign) => steps[axis].map((part) => sign * part / this.mm[axis]);
    // An oblique scan is shown in its own planes, since those are the ones that are drawn on.
    if (steps.some((step, axis) => step[axis] < this.mm[axis] * (1 - 1e-9))) {
      const orientation = {
        viewPlaneNormal: direction(this.axis, this.normal),
        viewUp: direction(...this.up),
      };
      // Every reset of the camera goes back to this property, and setOrientation sets it only for names.
      viewport.viewportProperties.orientation = orientation;
      viewport.setOrientation(orientation);
    }
    const host = viewport.element;
    viewport.canvas.after(this.canvas);
    host.addEventListener("pointerdown", (event) => this.#press(event));
    host.addEventListener("pointermove", (event) => this.#move(event));
    host.addEventListener("lostpointercapture", () => this.#release());
    host.addEventListener("pointerleave", () => this.#move(null));
  }

  get slice() {
    return Math.round(this.toVoxel(this.viewport.getCamera().focalPoint)[this.axis] + 1e-3);
  }

  toVoxel(world) {
    const { origin, steps } = this.session.scan;
    const offset = origin.map((part, axis) => world[axis] - part);
    return steps.map((step) => dot(offset, step) / dot(step, step));
  }

  toCanvas(voxel) {
    const { origin, steps } = this.session.scan;
    return this.viewport.worldToCanvas(
      origin.map((part, axis) => part + dot(voxel, steps.map((step) => step[axis]))),
    );
  }

  goTo(slice) {
    const { focalPoint, position } = this.viewport.getCamera();
    const count = Math.max(0, Math.min(slice, this.session.scan.size[this.axis] - 1)) -
      this.toVoxel(focalPoint)[this.axis];
    if (Math.abs(count) < 0.01) return;
    const moved = (point) =>
      this.session.scan.steps[this.axis].map((part, axis) => point[axis] + count * part);
    this.viewport.setCamera({ focalPoint: moved(focalPoint), position: moved(position) });
    this.viewport.render();
  }

  #voxelAt(event) {
    const { left, top } = this.viewport.canvas.getBoundingClientRect();
    const voxel = this.toVoxel(this.viewport.canvasToWorld([event.clientX - left, event.clientY - top]));
    return voxel.with(this.axis, this.slice);
  }

  #press(event) {
    if (event.button !== 0 || event.ctrlKey || event.target !== this.viewport.canvas) return;
    const { session } = this;
    const voxel = this.#voxelAt(event);
    if (session.tool === "click") {
      const whole = voxel.map(Math.round);
      if (whole.some((at, axis) => at < 0 || at >= session.scan.size[axis])) return;
      // The other views follow once the mask is there, so that their drawing does not hold it up.
      session.click(whole, !(event.shiftKey || event.altKey)).then(() => this.views.goTo(whole, this));
    } else if (!session.waiting) {
      this.viewport.element.setPointerCapture(event.pointerId);
      this.#stroke = { last: voxel, value: Number((session.tool === "brush") !== event.shiftKey) };
      session.set({ isDrawing: true });
      this.#move(event);
    }
  }

  #move(event) {
    this.pointer = event && this.#voxelAt(event);
    if (event) this.views.active = this;
    if (this.#stroke && event) {
      const [from, to] = [this.#stroke.last, this.pointer.with(this.axis, this.#stroke.last[this.axis])];
      const dabs = Math.ceil(Math.hypot(...to.map((at, axis) => at - from[axis]))) || 1;
      for (let dab = 1; dab <= dabs; dab++) {
        this.#dab(from.map((at, axis) => at + (to[axis] - at) * dab / dabs));
      }
      this.#stroke.last = to;
    }
    if (this.session.tool !== "click") drawOrgans(this);
  }

  #dab(centre) {
    const { brushMm, scan } = this.session;
    const mask = this.session.mask();
    const [[uFirst, uLast], [vFirst, vLast]] = this.inPlane.map((axis) => [
      Math.max(0, Math.round(centre[axis] - brushMm / this.mm[axis])),
      Math.min(scan.size[axis] - 1, Math.round(centre[axis] + brushMm / this.mm[axis])),
    ]);
    const [u, v] = this.inPlane;
    const voxel = [...centre];
    for (voxel[v] = vFirst; voxel[v] <= vLast; voxel[v]++) {
      for (voxel[u] = uFirst; voxel[u] <= uLast; voxel[u]++) {
        const away = Math.hypot((voxel[u] - centre[u]) * this.mm[u], (voxel[v] - centre[v]) * this.mm[v]);
        if (away <= brushMm) mask.voxels[mask.offset(voxel)] = this.#stroke.value;
      }
    }
  }

  #release() {
    const stroke = this.#stroke;
    this.#stroke = null;
    this.session.isDrawing = false;
    if (stroke) this.session.finishStroke(AXES[this.axis], stroke.last[this.axis]);
  }
}

export class Views {
  all = new Map();
  active = null;

  constructor(session, service) {
    this.session = session;
    const refresh = () => {
      for (const plane of PLANES) {
        const viewport = service.getCornerstoneViewport(plane.name);
        if (viewport?.getActors().length && this.all.get(plane.name)?.viewport !== viewport) {
          this.all.set(plane.name, new View(this, plane, viewport));
        }
      }
    };
    // The event does not bubble, but it can be caught on its way down.
    addEventListener(globalThis.cornerstone.Enums.Events.IMAGE_RENDERED, ({ detail }) => {
      refresh();
      if (this.all.has(detail.viewportId)) drawOrgans(this.all.get(detail.viewportId));
    }, true);
    session.addEventListener("change", () => this.all.forEach(drawOrgans));
    refresh();
    this.all.forEach(drawOrgans);
  }

  goTo(voxel, except) {
    for (const view of this.all.values()) if (view !== except) view.goTo(voxel[view.axis]);
  }

  showSlice(axis, slice) {
    this.all.get(across(axis).name)?.goTo(slice);
  }

  // As OHIF counts it in the corner of the viewport.
  sliceNumber(axis, slice) {
    const plane = across(axis);
    return `${plane.normal > 0 ? slice + 1 : this.session.scan.size[plane.axis] - slice}`;
  }

  step(count) {
    const view = this.active ?? this.all.get("axial");
    view?.goTo(view.slice + count);
  }

  setWindow([lower, upper]) {
    for (const { viewport } of this.all.values()) {
      viewport.setProperties({ voiRange: { lower, upper } });
      viewport.render();
    }
  }
}
