// Drawing on a plain canvas, in CSS pixels.
export const COLOURS = { liver: "#19b37a", cursor: "#1f8fff", brush: "#ffc233" };

export function fitted(canvas) {
  Object.assign(canvas, { width: canvas.clientWidth * devicePixelRatio, height: canvas.clientHeight * devicePixelRatio });
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return Object.assign(pen, { font: "bold 12px system-ui", textAlign: "center", textBaseline: "middle", lineJoin: "round" });
}

export function ring(pen, [x, y], radius, colour) {
  Object.assign(pen, { strokeStyle: colour, lineWidth: 1.5 }).beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  pen.stroke();
}

export function line(pen, points, colour, width) {
  Object.assign(pen, { strokeStyle: colour, lineWidth: width, lineCap: "round" }).beginPath();
  for (const point of [points[0], ...points]) pen.lineTo(...point);
  pen.stroke();
}

export function label(pen, text, [x, y], colour = "white", rim = "black") {
  Object.assign(pen, { fillStyle: colour, strokeStyle: rim, lineWidth: 3 }).strokeText(text, x, y);
  pen.fillText(text, x, y);
}
