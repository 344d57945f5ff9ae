// One study on screen: its projection and planes, which share a cursor. `on` hears what the reader does.
import { Planes } from "./planes.js";
import { Projection } from "./projection.js";
import { AXES } from "./volume.js";

export class Viewer {
  static async create(section, look, on) {
    section.innerHTML = `<span class="caption"></span><div class="projection"><canvas></canvas></div>
      <div class="planes"><canvas></canvas><canvas></canvas></div>`;
    const [turning, gl, glass] = section.querySelectorAll("canvas");
    const viewer = Object.assign(new Viewer(), { section, look, on, selected: null, brush: null });
    viewer.projection = new Projection(turning, viewer);
    viewer.planes = await Planes.create(gl, glass, viewer);
    new ResizeObserver(() => viewer.draw()).observe(section);
    return viewer;
  }

  show(study, volume) {
    const fresh = volume !== this.volume;
    Object.assign(this, { study, volume, liver: study.liver && volume.fromPatient(study.liver) });
    volume.setOutlines(study.outlines);
    const counted = study.foci.filter(focus => focus.status === "counted").slice(0, 40);
    this.numbers = counted.map(focus => ({ id: focus.lesion_id, place: volume.fromPatient([focus.x_mm, focus.y_mm, focus.z_mm]) }));
    this.section.querySelector(".caption").textContent = study.timepoint;
    this.section.querySelector(".projection").hidden = volume.flat >= 0;
    if (fresh) {
      this.selected = null;
      this.field = study.modality === "PET" ? Math.min(480, Math.max(volume.size[0], volume.size[1])) : Math.max(...volume.size);
      this.centre = volume.size.map(mm => mm / 2);
      this.moveTo(volume.hottest(study.foci[0]?.lesion_id ?? 1) ?? this.centre, true);
    }
    this.draw();
  }

  draw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      if (!this.volume || this.section.hidden) return;
      if (this.volume.flat < 0) this.projection.draw();
      this.planes.draw();
    });
  }

  // The view follows the cursor only as far as the scan goes.
  moveTo(place, follow) {
    const { size } = this.volume, half = this.field / 2;
    this.cursor = this.volume.snapped(place);
    if (follow || AXES.some(a => Math.abs(this.cursor[a] - this.centre[a]) > 0.98 * half)) {
      this.centre = AXES.map(a => (size[a] < this.field ? size[a] / 2 : Math.min(Math.max(this.cursor[a], half), size[a] - half)));
    }
    this.draw();
  }

  drag(place, follow) {
    this.moveTo(place, follow);
    this.on.move(this);
  }

  press(place, axis) {
    this.drag(place, axis === null);
    this.on.press(this, this.cursor);
  }

  step(axis, slices) {
    this.drag(this.cursor.map((mm, a) => mm + (a === axis) * slices * this.volume.spacing[a]));
    this.hover(this.cursor);
  }

  pan(shift) {
    const half = 0.49 * this.field;
    this.centre = this.centre.map((mm, a) => Math.min(Math.max(mm + shift[a], this.cursor[a] - half), this.cursor[a] + half));
    this.draw();
  }

  zoom(factor) {
    this.field = Math.min(Math.max(this.field * factor, 10), 1.2 * Math.max(...this.volume.size));
    this.moveTo(this.cursor, true);
    this.on.move(this);
  }

  turn(angle) { this.on.turn(angle); }
  stretch(dx, dy) { this.on.stretch(dx, dy); }
  hover(place) { this.on.hover(this, place); }
  again() { this.on.again(this); }
  stroke(places, axis) { this.on.stroke(places, axis); }
}
