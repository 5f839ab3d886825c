// Drawing the organs, the clicks and the brush over one viewport.
import { element } from "./dom.js";

const [FILL, SELECTED_FILL, EDGE] = [45, 75, 255];
const plane = element("canvas");

export function drawOrgans(view) {
  const { canvas, session, inPlane: [u, v], slice } = view;
  const { clientWidth, clientHeight } = view.viewport.canvas;
  [canvas.width, canvas.height] = [clientWidth * devicePixelRatio, clientHeight * devicePixelRatio];
  if (session.hidden || slice < 0 || slice >= session.scan.size[view.axis]) return;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);

  const corner = [-0.5, -0.5, -0.5].with(view.axis, slice);
  const [start, across, down] = [corner, corner.with(u, 99.5), corner.with(v, 99.5)].map((at) =>
    view.toCanvas(at)
  );
  const steps = [across, down].flatMap((end) => end.map((at, axis) => (at - start[axis]) / 100));
  context.save();
  context.transform(...steps, ...start);
  context.imageSmoothingEnabled = false;
  context.drawImage(paintPlane(view), 0, 0);
  context.restore();

  const circle = (voxel, radius, colour) => {
    context.strokeStyle = colour;
    context.beginPath();
    context.arc(...view.toCanvas(voxel), radius, 0, 2 * Math.PI);
    context.stroke();
  };
  context.lineWidth = 2;
  for (const [side, colour] of [["foreground", "#4ade80"], ["background", "#f87171"]]) {
    for (const voxel of session.organ[side]) if (voxel[view.axis] === slice) circle(voxel, 4, colour);
  }
  if (view.pointer && session.tool !== "click") {
    circle(view.pointer, session.brushMm / view.mm[u] * Math.hypot(steps[0], steps[1]), "white");
  }
  const { advice } = session.organ;
  if (advice?.axis === "ijk"[view.axis] && advice.drawn_slices.includes(slice)) {
    Object.assign(context, { fillStyle: "#fde047", font: "13px sans-serif", textAlign: "center" });
    context.fillText("Drawn slice", clientWidth / 2, 48);
  }
}

function paintPlane({ session, axis, inPlane: [u, v], slice }) {
  const { size } = session.scan;
  const strides = [1, size[0], size[0] * size[1]];
  const [width, height, right, below] = [size[u], size[v], strides[u], strides[v]];
  const image = new ImageData(width, height);
  const pixels = new Uint32Array(image.data.buffer);
  const selectedLast = [...session.organs.filter((organ) => organ !== session.organ), session.organ];
  for (const { name, colour: [red, green, blue] } of selectedLast) {
    if (!session.mask(name).isAllocated) continue;
    const { voxels } = session.mask(name);
    const [fill, edge] = [name === session.selected ? SELECTED_FILL : FILL, EDGE]
      .map((alpha) => alpha << 24 | blue << 16 | green << 8 | red);
    for (let y = 0; y < height; y++) {
      for (let x = 0, at = slice * strides[axis] + y * below; x < width; x++, at += right) {
        if (!voxels[at]) continue;
        const isInner = voxels[at - right] && voxels[at + right] && voxels[at - below] && voxels[at + below];
        pixels[y * width + x] = isInner ? fill : edge;
      }
    }
  }
  [plane.width, plane.height] = [width, height];
  plane.getContext("2d").putImageData(image, 0, 0);
  return plane;
}
