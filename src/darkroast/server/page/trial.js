// Dropping in an image to see its classes or boxes.

import { call } from "./api.js";
import { $, html, showText } from "./dom.js";
import { percent, short } from "./wording.js";

const SHOWN = 5;
const LEAST_BOX_CONFIDENCE = 0.25;
const COLOURS = 5; // as many as the style sheet has

let latest = 0; // an answer to an earlier image, or of another service, is dropped

export function clearTrial() {
  latest += 1;
  URL.revokeObjectURL($("#picture img").src);
  $("#picture").hidden = true;
  $("#invitation").hidden = false;
  for (const list of ["#classes", "#boxes"]) $(list).replaceChildren();
  for (const text of ["#refusal", "#timing"]) showText($(text), "");
}

// `chosen` returns the service that is on show.
export function offerTrial(chosen) {
  const drop = $("#drop");
  $("#file").addEventListener("change", ({ target }) => {
    send(chosen(), target.files[0]);
    target.value = "";
  });
  document.addEventListener("dragover", (event) => {
    event.preventDefault();
    drop.classList.add("over");
  });
  document.addEventListener("dragleave", () => drop.classList.remove("over"));
  document.addEventListener("drop", (event) => {
    event.preventDefault();
    drop.classList.remove("over");
    send(chosen(), event.dataTransfer.files[0]);
  });
}

const asDataUrl = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });

async function send(service, file) {
  if (!service || !file) return;
  clearTrial();
  const mine = latest;
  const image = $("#picture img");
  const output = service.mltype === "detection" ? { confidence_threshold: LEAST_BOX_CONFIDENCE } : { best: SHOWN };
  showText($("#timing"), "Thinking…");
  try {
    image.src = URL.createObjectURL(file);
    const visible = await image.decode().then(() => true, () => false);
    const data = [await asDataUrl(file)];
    const { head, body } = await call("POST", "predict", { service: service.name, data, parameters: { output } });
    if (mine !== latest) return;
    $("#picture").hidden = !visible;
    $("#invitation").hidden = visible;
    showText($("#timing"), `${Math.round(head.time)} ms`);
    showAnswer(body.predictions[0], image);
  } catch (error) {
    if (mine !== latest) return;
    showText($("#timing"), "");
    showText($("#refusal"), error.message);
  }
}

function showAnswer({ classes, vector, vals }, image) {
  const boxed = (classes ?? []).filter(({ bbox }) => bbox);
  const kinds = [...new Set(boxed.map(({ cat }) => cat))];
  const colour = (cat) => (boxed.length ? `kind-${kinds.indexOf(cat) % COLOURS}` : null);
  const row = (name, share, text) =>
    html("li", { class: colour(name) }, html("span", {}, name), html("progress", { value: share, max: 1 }), html("b", {}, text));
  const rows = classes
    ? classes.map(({ cat, prob }) => row(cat, prob, percent(prob)))
    : (vector ?? vals.map((val, cat) => ({ cat, val }))).slice(0, SHOWN).map(({ cat, val }) => row(`${cat}`, 0, short(val)));
  $("#classes").replaceChildren(...(rows.length ? rows : [html("li", { class: "empty" }, "Nothing was found")]));

  const across = (pixels) => `${(100 * pixels) / image.naturalWidth}%`;
  const down = (pixels) => `${(100 * pixels) / image.naturalHeight}%`;
  const box = ({ cat, bbox: { xmin, ymin, xmax, ymax } }) => {
    const style = { left: across(xmin), top: down(ymin), width: across(xmax - xmin), height: down(ymax - ymin) };
    return html("span", { class: `box ${colour(cat)}`, style }, html("span", {}, cat));
  };
  $("#boxes").replaceChildren(...boxed.map(box).reverse()); // the surest lies on top
}
