// One organ's voxels, kept in step with the runs that the server and the undo history hold.
export class Mask {
  runs = "";
  edges = new Uint32Array();
  #voxels;

  constructor(size) {
    this.size = size;
  }

  get voxels() {
    return this.#voxels ??= new Uint8Array(this.size[0] * this.size[1] * this.size[2]);
  }

  get isAllocated() {
    return Boolean(this.#voxels);
  }

  get count() {
    return this.edges.reduce((sum, edge, at) => sum + (at % 2 ? edge : -edge), 0);
  }

  // A voxel of the middle run.
  get middle() {
    const at = (this.edges.length >> 2) * 2;
    const offset = (this.edges[at] + this.edges[at + 1]) >>> 1;
    const [width, height] = this.size;
    return [offset % width, Math.floor(offset / width) % height, Math.floor(offset / width / height)];
  }

  offset([i, j, k]) {
    return i + this.size[0] * (j + this.size[1] * k);
  }

  has(voxel) {
    return this.isAllocated && this.voxels[this.offset(voxel)] === 1;
  }

  show(runs) {
    if (runs === this.runs) return;
    const text = atob(runs);
    const bytes = new Uint8Array(text.length);
    for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
    this.#fill(0);
    [this.runs, this.edges] = [runs, new Uint32Array(bytes.buffer)];
    this.#fill(1);
  }

  // The runs of the voxels as the brush has left them.
  settle() {
    const edges = [];
    for (let at = this.voxels.indexOf(1); at >= 0; at = this.voxels.indexOf(1, edges.at(-1))) {
      const stop = this.voxels.indexOf(0, at);
      edges.push(at, stop < 0 ? this.voxels.length : stop);
    }
    this.edges = Uint32Array.from(edges);
    return this.runs = btoa(
      Array.from(new Uint8Array(this.edges.buffer), (byte) => String.fromCharCode(byte)).join(""),
    );
  }

  #fill(value) {
    for (let at = 0; at < this.edges.length; at += 2) {
      this.voxels.fill(value, this.edges[at], this.edges[at + 1]);
    }
  }
}
