// The rotating maximum-intensity projection. Dragging turns it, and a click finds the voxel that shows there.
import { EXCLUDED } from "./volume.js";
import { COLOURS, fitted, label, ring } from "./marks.js";

const TINTS = { counted: [235, 30, 55], excluded: [40, 120, 215], selected: [255, 170, 0] };

export class Projection {
  constructor(canvas, view) {
    Object.assign(this, { canvas, view, angle: 0, picture: document.createElement("canvas") });
    canvas.onpointerdown = down => {
      const start = this.angle;
      let turned = false;
      canvas.setPointerCapture(down.pointerId);
      canvas.onpointermove = move => {
        turned ||= Math.abs(move.clientX - down.clientX) > 4;
        if (turned) view.turn(start + (move.clientX - down.clientX) / 80);
      };
      canvas.onpointerup = () => {
        canvas.onpointermove = canvas.onpointerup = null;
        const place = !turned && this.placeAt(down);
        if (place) view.press(place, null);
      };
    };
    canvas.ondblclick = () => view.again();
  }

  across(x, y) {
    const [width, depth] = this.view.volume.size;
    return (x - width / 2) * Math.cos(this.angle) + (y - depth / 2) * Math.sin(this.angle);
  }

  project() {
    const { values, shape: [nx, ny, nz], spacing, size } = (this.volume = this.view.volume);
    this.projected = this.angle;
    this.step = Math.max(spacing[0], spacing[1]);
    const width = (this.width = 2 * Math.ceil(Math.hypot(size[0], size[1]) / this.step / 2) + 2 + (nx % 2));
    const columns = (this.columns = Uint16Array.from({ length: nx * ny }, (_, p) =>
      this.across(((p % nx) + 0.5) * spacing[0], (Math.floor(p / nx) + 0.5) * spacing[1]) / this.step + width / 2));
    const maxima = (this.maxima = new Float32Array(width * nz)), sources = (this.sources = new Int32Array(width * nz).fill(-1));
    for (let z = 0, v = 0; z < nz; z++) {
      for (let p = 0, row = (nz - 1 - z) * width; p < columns.length; p++, v++) {
        const pixel = row + columns[p];
        if (values[v] > maxima[pixel]) (maxima[pixel] = values[v]), (sources[pixel] = v);
      }
    }
  }

  toScreen([x, y, z]) {
    const { clientWidth, clientHeight } = this.canvas;
    return [clientWidth / 2 + this.scale * this.across(x, y), clientHeight / 2 + this.scale * (this.volume.size[2] / 2 - z)];
  }

  placeAt({ offsetX, offsetY }) {
    const { shape, spacing } = this.volume, { clientWidth, clientHeight } = this.canvas;
    const column = Math.floor((offsetX - clientWidth / 2) / this.scale / this.step + this.width / 2);
    const row = Math.floor((offsetY - clientHeight / 2) / this.scale / spacing[2] + shape[2] / 2);
    const voxel = column >= 0 && column < this.width ? this.sources[row * this.width + column] : -1;
    return voxel >= 0 ? this.volume.placeOf(voxel) : null;
  }

  draw() {
    const { volume, look, selected, cursor, liver, numbers } = this.view;
    if (volume !== this.volume || this.angle !== this.projected) this.project();
    const { shape, size, labels } = volume, { width, maxima, sources, picture } = this, dark = volume.unit === "SUV";
    const image = new ImageData(width, shape[2]), [low, high] = look.window;
    for (let pixel = 0; pixel < maxima.length; pixel++) {
      const level = Math.min(Math.max((maxima[pixel] - low) / (high - low), 0), 1), grey = 255 * (dark ? 1 - level : level);
      const mark = look.outlines && dark ? labels[sources[pixel]] : 0;
      const tint = mark && TINTS[(mark & ~EXCLUDED) === selected ? "selected" : mark & EXCLUDED ? "excluded" : "counted"];
      const share = !tint ? 0 : tint === TINTS.excluded ? 0.45 : 0.8;
      for (let c = 0; c < 3; c++) image.data[4 * pixel + c] = share ? grey + share * (tint[c] - grey) : grey;
      image.data[4 * pixel + 3] = 255;
    }
    Object.assign(picture, { width, height: shape[2] }).getContext("2d").putImageData(image, 0, 0);
    const pen = fitted(this.canvas), { clientWidth, clientHeight } = this.canvas;
    this.scale = Math.min(clientWidth / Math.max(size[0], size[1]), clientHeight / size[2]);
    const [w, h] = [width * this.step * this.scale, size[2] * this.scale];
    pen.fillStyle = dark ? "white" : "black";
    pen.fillRect(0, 0, clientWidth, clientHeight);
    pen.drawImage(picture, (clientWidth - w) / 2, (clientHeight - h) / 2, w, h);
    if (look.outlines && liver) ring(pen, this.toScreen(liver), 15 * this.scale, COLOURS.liver);
    for (const { id, place } of look.outlines ? numbers : []) {
      const [x, y] = this.toScreen(place);
      label(pen, id, [x + (x < clientWidth / 2 ? -20 : 20), y - 10], "#c2182b", "white");
    }
    ring(pen, this.toScreen(cursor), 5, COLOURS.cursor);
    const letters = ["RL", "AP", "LR", "PA"][Math.round(this.angle / (Math.PI / 2)) & 3];
    [12, clientWidth - 12].forEach((x, n) => label(pen, letters[n], [x, clientHeight / 2], "#5b6876", dark ? "white" : "black"));
  }
}
