// A study's voxels. Places are millimetres from the volume's corner, towards the left, the back and the head.
export const EXCLUDED = 0x8000;
export const AXES = [0, 1, 2];

export class Volume {
  constructor(scene, main, under) {
    Object.assign(this, scene, { values: new Float32Array(main), underValues: under && new Uint16Array(under) });
    this.size = AXES.map(a => this.shape[a] * this.spacing[a]);
    this.labels = new Uint16Array(this.values.length);
    this.flat = this.shape.indexOf(1);
    this.outlines = [];
    const rows = this.affine.map(row => row.slice(0, 3));
    this.inverse = new DOMMatrix([...AXES.flatMap(a => [...rows.map(row => row[a]), 0]), ...this.affine.map(row => row[3]), 1]).inverse();
  }

  setOutlines(outlines) {
    this.labels.fill(0);
    this.outlines = outlines;
    for (const { id, counted, runs } of outlines) {
      for (let n = 0; n < runs.length; n += 2) this.labels.fill(counted ? id : id | EXCLUDED, runs[n], runs[n] + runs[n + 1]);
    }
  }

  toPatient(place) {
    return this.affine.map(row => AXES.reduce((sum, a) => sum + row[a] * (place[a] / this.spacing[a] - 0.5), row[3]));
  }

  fromPatient(point) {
    const { x, y, z } = this.inverse.transformPoint(new DOMPoint(...point));
    return [x, y, z].map((index, a) => (index + 0.5) * this.spacing[a]);
  }

  voxelAt(place) {
    const index = AXES.map(a => Math.floor(place[a] / this.spacing[a]));
    const inside = index.every((i, a) => i >= 0 && i < this.shape[a]);
    return inside ? index[0] + this.shape[0] * (index[1] + this.shape[1] * index[2]) : -1;
  }

  placeOf(voxel) {
    const [nx, ny] = this.shape;
    return [voxel % nx, Math.floor(voxel / nx) % ny, Math.floor(voxel / nx / ny)].map((i, a) => (i + 0.5) * this.spacing[a]);
  }

  snapped(place) {
    return this.placeOf(this.voxelAt(place.map((mm, a) => Math.min(Math.max(mm, 0), this.size[a] - 1e-3))));
  }

  idAt(place) {
    return this.labels[this.voxelAt(place)] & ~EXCLUDED || null;
  }

  hottest(id) {
    const runs = this.outlines.find(outline => outline.id === id)?.runs ?? [];
    let best = runs[0];
    for (let n = 0; n < runs.length; n += 2) {
      for (let v = runs[n]; v < runs[n] + runs[n + 1]; v++) if (this.values[v] > this.values[best]) best = v;
    }
    return best === undefined ? null : this.placeOf(best);
  }
}
