// Three linked planes, which NiiVue lays out, orients and picks in.
// It would shade a whole volume at every change of window, which takes seconds without a GPU. So it holds only a cube
// that stands for the field of view, and a slice shader reads the scan's own voxels through that cube.
import { AXES } from "./volume.js";
import { COLOURS, fitted, label, line, ring } from "./marks.js";

const SHADER = `#version 300 es
precision highp float;
uniform highp sampler3D scan, anatomy;
uniform highp usampler3D labels;
uniform vec3 centre, size, anatomyFrom, anatomyTo;
uniform vec2 range, anatomyRange;
uniform float field, selected, style, outlines;
in vec3 texPos;
out vec4 color;
bool within(vec3 at) { return all(greaterThanEqual(at, vec3(0))) && all(lessThan(at, vec3(1))); }
float level(float value, vec2 ends) { return clamp((value - ends.x) / (ends.y - ends.x), 0.0, 1.0); }
uint mark(vec3 at) { return within(at) ? textureLod(labels, at, 0.0).r : 0u; }
void main() {
  vec3 place = centre + (texPos - 0.5) * vec3(-field, -field, field);
  vec3 at = place / size, under = (place - anatomyFrom) / (anatomyTo - anatomyFrom), dx = 1.5 * dFdx(at), dy = 1.5 * dFdy(at);
  float heat = within(at) ? level(textureLod(scan, at, 0.0).r, range) : 0.0;
  vec3 shade = vec3(style == 0.0 ? 1.0 - heat : heat);
  if (style >= 2.0) {
    float grey = within(under) ? level(textureLod(anatomy, under, 0.0).r, anatomyRange) : 0.0;
    vec3 glow = clamp(3.0 * heat - vec3(0, 1, 2.2), 0.0, 1.0);
    shade = style == 2.0 ? mix(vec3(0.85 * grey), glow, clamp(1.5 * heat - 0.1, 0.0, 0.85)) : vec3(grey);
  }
  uint own = outlines > 0.0 ? mark(at) : 0u;
  if (own > 0u && (mark(at + dx) != own || mark(at - dx) != own || mark(at + dy) != own || mark(at - dy) != own)) {
    vec3 chosen = style == 2.0 ? vec3(0.2, 1, 0.4) : vec3(1, 0.72, 0), counted = style == 2.0 ? vec3(0, 0.9, 1) : vec3(1, 0.2, 0.3);
    shade = float(own & 0x7fffu) == selected ? chosen : own > 0x7fffu ? vec3(0.45, 0.6, 0.85) : counted;
  }
  color = vec4(shade, 1);
}`;
const UNITS = { scan: 13, anatomy: 14, labels: 15 }; // beyond those that NiiVue uses
const NAMES = ["Axial", "Coronal", "Sagittal"], LETTERS = ["RLAP", "RLSI", "APSI"];
const STYLES = { inverse: 0, plain: 1, fused: 2, anatomy: 3 };

export class Planes {
  static async create(canvas, glass, view) {
    const nv = new niivue.Niivue({
      interactive: false, isRadiologicalConvention: true, sagittalNoseLeft: true, crosshairWidth: 0,
      isOrientationTextVisible: false, isResizeCanvas: false, loadingText: "", logLevel: "error",
    });
    await nv.attachToCanvas(canvas, false);
    nv.setCustomSliceShader(SHADER);
    nv.customSliceShader.use(nv.gl);
    for (const name in UNITS) nv.gl.uniform1i(nv.gl.getUniformLocation(nv.customSliceShader.program, name), UNITS[name]);
    const identity = [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1];
    const cube = niivue.NVImage.createNiftiArray([4, 4, 4], [1, 1, 1], identity, 2, Uint8Array.from({ length: 64 }, (_, n) => n));
    nv.addVolume(await niivue.NVImage.loadFromUrl({ url: cube.buffer, name: "field.nii" }));
    return new Planes(nv, glass, view);
  }

  constructor(nv, glass, view) {
    Object.assign(this, { nv, glass, view, textures: {}, trace: [], pointer: null });
    glass.oncontextmenu = event => event.preventDefault();
    glass.ondblclick = () => view.again();
    glass.onpointerleave = () => ((this.pointer = null), this.annotate());
    glass.onpointerdown = event => {
      if (!(this.held = this.pick(event))) return;
      glass.setPointerCapture(event.pointerId);
      if (event.button === 0 && view.brush) this.trace = [this.held];
      else if (event.button === 0 && !event.shiftKey) view.press(this.held.place, this.held.axis);
      this.annotate();
    };
    glass.onpointermove = event => {
      const at = (this.pointer = this.pick(event)), same = at && at.axis === this.held?.axis;
      if (event.buttons === 2) view.stretch(event.movementX, event.movementY);
      else if (same && this.trace.length) this.trace.push(at);
      else if (same && (event.buttons === 4 || event.shiftKey)) view.pan(AXES.map(a => this.held.place[a] - at.place[a]));
      else if (same) view.drag(at.place);
      if (at) view.hover(at.place);
      this.annotate();
    };
    glass.onpointerup = () => {
      if (this.trace.length) view.stroke(this.trace.map(at => at.place), this.held.axis);
      Object.assign(this, { trace: [], held: null }).annotate();
    };
    glass.addEventListener("wheel", event => {
      event.preventDefault();
      const at = this.pick(event);
      if (event.ctrlKey || view.volume.flat >= 0) view.zoom(event.deltaY > 0 ? 1.15 : 1 / 1.15);
      else if (at) view.step(at.axis, -Math.sign(event.deltaY));
    }, { passive: false });
  }

  // `axis` is the one across the plane.
  pick({ offsetX, offsetY }) {
    const pixel = [offsetX * devicePixelRatio, offsetY * devicePixelRatio], tile = this.nv.screenSlices[this.nv.tileIndex(...pixel)];
    const share = tile && this.nv.canvasPos2frac(pixel), { centre, field, cursor } = this.view;
    if (!share || share[0] < 0) return null;
    const axis = 2 - tile.axCorSag;
    const place = AXES.map(a => (a === axis ? cursor[a] : centre[a] + (share[a] - 0.5) * (a < 2 ? -field : field)));
    return { place, axis, screen: [offsetX, offsetY] };
  }

  upload(name, shape, values) {
    const { gl } = this.nv, whole = name === "labels";
    gl.activeTexture(gl.TEXTURE0 + UNITS[name]);
    gl.bindTexture(gl.TEXTURE_3D, (this.textures[name] ??= gl.createTexture()));
    for (const filter of [gl.TEXTURE_MIN_FILTER, gl.TEXTURE_MAG_FILTER]) gl.texParameteri(gl.TEXTURE_3D, filter, whole ? gl.NEAREST : gl.LINEAR);
    for (const wrap of [gl.TEXTURE_WRAP_S, gl.TEXTURE_WRAP_T, gl.TEXTURE_WRAP_R]) gl.texParameteri(gl.TEXTURE_3D, wrap, gl.CLAMP_TO_EDGE);
    gl.pixelStorei(gl.UNPACK_ALIGNMENT, 1);
    const type = whole ? gl.UNSIGNED_SHORT : values instanceof Float32Array ? gl.FLOAT : gl.HALF_FLOAT;
    const stored = whole ? gl.R16UI : type === gl.FLOAT && gl.getExtension("OES_texture_float_linear") ? gl.R32F : gl.R16F;
    gl.texImage3D(gl.TEXTURE_3D, 0, stored, ...shape, 0, whole ? gl.RED_INTEGER : gl.RED, type, values);
  }

  // Square tiles, in whichever arrangement makes the smallest of them largest.
  layout(width, height) {
    const { flat } = this.view.volume;
    const plans = flat >= 0 ? [[[0, 0, 1]]] : [
      [[0, 0, 1], [0, 1, 1], [0, 2, 1]], [[0, 0, 1], [1, 0, 1], [2, 0, 1]], [[0, 0, 2], [0, 2, 1], [1, 2, 1]], [[0, 0, 2], [2, 0, 1], [2, 1, 1]],
    ];
    const sized = plans.map(tiles => {
      const [across, down] = [0, 1].map(a => Math.max(...tiles.map(tile => tile[a] + tile[2])));
      const unit = Math.floor(Math.min(width / across, height / down));
      return { tiles, unit, area: unit * unit * across * down, left: (width - unit * across) / 2, top: (height - unit * down) / 2 };
    });
    const { tiles, unit, left, top } = sized.sort((a, b) => b.area * b.unit - a.area * a.unit)[0];
    return tiles.map(([x, y, side], n) => ({
      sliceType: flat >= 0 ? 2 - flat : n,
      position: [(left + x * unit + 1) / width, (top + y * unit + 1) / height, (side * unit - 2) / width, (side * unit - 2) / height],
    }));
  }

  draw() {
    const { nv, glass, view: { volume, look, centre, field, cursor, selected } } = this, { gl } = nv;
    if (volume !== this.volume) {
      this.upload("scan", volume.shape, volume.values);
      this.upload("anatomy", volume.under?.shape ?? [1, 1, 1], volume.underValues ?? new Uint16Array(1));
    }
    if (volume.outlines !== this.outlines) this.upload("labels", volume.shape, volume.labels);
    Object.assign(this, { volume, outlines: volume.outlines });
    const [width, height] = [glass.clientWidth, glass.clientHeight].map(side => Math.round(side * devicePixelRatio));
    if (gl.canvas.width !== width || gl.canvas.height !== height) Object.assign(gl.canvas, { width, height });
    const { uniforms } = nv.customSliceShader, [from, to] = volume.under?.ends ?? [[0, 0, 0], [1, 1, 1]];
    const style = STYLES[look.style] > 1 && !volume.under ? +(volume.unit !== "SUV") : STYLES[look.style];
    nv.customSliceShader.use(gl);
    const given = { centre, size: volume.size, anatomyFrom: from, anatomyTo: to, range: look.window, field: [field], style: [style],
      anatomyRange: look.underWindow ?? volume.under?.window ?? [0, 1], selected: [selected ?? 0], outlines: [+look.outlines] };
    for (const [name, values] of Object.entries(given)) {
      gl[`uniform${values.length}fv`]((uniforms[name] ??= gl.getUniformLocation(nv.customSliceShader.program, name)), values);
    }
    nv.scene.crosshairPos = AXES.map(a => 0.5 + (cursor[a] - centre[a]) / (a < 2 ? -field : field));
    nv.setCustomLayout(this.layout(width, height));
    this.annotate();
  }

  toScreen(place, tile) {
    const [left, top, side] = tile.leftTopWidthHeight.map(pixels => pixels / devicePixelRatio), { centre, field } = this.view;
    const [right, down, up] = AXES.map(a => (place[a] - centre[a]) / field);
    const [x, y] = [[right, down], [right, -up], [down, -up]][tile.axCorSag];
    return [left + side * (x + 0.5), top + side * (y + 0.5)];
  }

  annotate() {
    const pen = fitted(this.glass), { cursor, liver, field, brush, look, volume } = this.view;
    for (const tile of volume ? this.nv.screenSlices : []) {
      const [left, top, side] = tile.leftTopWidthHeight.map(pixels => pixels / devicePixelRatio), axis = 2 - tile.axCorSag;
      const [x, y] = this.toScreen(cursor, tile), scale = side / field;
      pen.save();
      pen.clip(new Path2D(`M${left} ${top}h${side}v${side}h${-side}z`));
      if (volume.flat < 0) {
        for (const [dx, dy] of [[1, 0], [-1, 0], [0, 1], [0, -1]]) line(pen, [14, 26].map(far => [x + far * dx, y + far * dy]), COLOURS.cursor, 1.5);
        [[9, side / 2], [side - 9, side / 2], [side / 2, 10], [side / 2, side - 9]].forEach(([dx, dy], n) =>
          label(pen, LETTERS[tile.axCorSag][n], [left + dx, top + dy]));
        label(pen, NAMES[tile.axCorSag], [left + 32, top + side - 10]);
      }
      const depth = liver && look.outlines ? 15 ** 2 - (liver[axis] - cursor[axis]) ** 2 : 0;
      if (depth > 0) ring(pen, this.toScreen(liver, tile), Math.sqrt(depth) * scale, COLOURS.liver);
      if (this.trace[0]?.axis === axis) line(pen, this.trace.map(at => at.screen), COLOURS.brush + "80", 2 * brush.radius * scale + 1);
      if (brush && this.pointer?.axis === axis) ring(pen, this.pointer.screen, brush.radius * scale, COLOURS.brush);
      pen.restore();
    }
  }
}
