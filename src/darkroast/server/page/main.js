// The list of services, the poll that keeps the page live, and starting and stopping jobs.

import { address, call } from "./api.js";
import { $, html, redraw, showText } from "./dom.js";
import { showJob } from "./job.js";
import { clearTrial, offerTrial } from "./trial.js";

const MILLISECONDS_BETWEEN_POLLS = 1000;
const CHART_POINTS = 400;
const TESTS_IN_A_JOB = 10;

let service; // on show
let latest = 0; // the answer to an earlier refresh is dropped

const link = (place) => `#${new URLSearchParams(place)}`;
const runningJob = () => service.jobs.find(({ status }) => status === "running");

async function refresh() {
  const mine = ++latest;
  const wanted = new URLSearchParams(location.hash.slice(1));
  try {
    const { head } = await call("GET", "info?status=true");
    const chosen = head.services.find(({ name }) => name === wanted.get("service")) ?? head.services[0];
    const job = chosen?.jobs.find(({ job }) => `${job}` === wanted.get("job")) ?? chosen?.jobs.at(-1);
    const query = { service: chosen?.name, job: job?.job, "parameters.output.max_hist_points": CHART_POINTS };
    const reply = job && (await call("GET", address("train", query)));
    if (mine !== latest) return;
    if (chosen?.name !== service?.name) clearTrial();
    service = chosen;
    showText($("#offline"), "");
    showText($("#version"), head.version);
    showServices(head.services);
    if (service) showService(job);
    showJob(service?.name, reply);
  } catch (error) {
    showText($("#offline"), `The server does not answer (${error.message}). Trying again…`);
  }
}

function showServices(services) {
  $("#welcome").hidden = Boolean(service);
  $("#service").hidden = !service;
  const entries = services.map(({ name, mltype, training, weights, jobs }) => ({
    name,
    mltype,
    current: name === service.name,
    state: training ? "training" : jobs.at(-1)?.status === "error" ? "failed" : weights ? "ready" : "untrained",
  }));
  redraw($("#services"), entries, () =>
    entries.map(({ name, mltype, current, state }) =>
      html(
        "a",
        { href: link({ service: name }), class: state, "aria-current": current ? "page" : null },
        html("b", {}, name),
        html("small", {}, `${mltype} · ${state}`),
      ),
    ),
  );
}

function showService(shown) {
  const { name, description, mllib, width, height, repository, jobs } = service;
  document.title = `${name} · darkroast`;
  showText($("#name"), name);
  showText($("#about"), [description, mllib, `${width}×${height}`, repository].filter(Boolean).join(" · "));
  $("#stop").hidden = !runningJob();
  $("#start").hidden = Boolean(runningJob());
  redraw($("#jobs"), [name, jobs, shown], () =>
    jobs.map(({ job }) =>
      html("a", { href: link({ service: name, job }), "aria-current": job === shown.job ? "true" : null }, `Job ${job}`),
    ),
  );
}

async function startJob(event) {
  event.preventDefault();
  const form = Object.fromEntries(new FormData(event.target));
  const number = (text) => (text === "" ? null : Number(text));
  const iterations = number(form.iterations);
  const solver = {
    iterations,
    base_lr: number(form.rate),
    test_interval: iterations && Math.ceil(iterations / TESTS_IN_A_JOB),
  };
  const parameters = {
    input: { test_split: number(form.split) },
    mllib: { solver, net: { batch_size: number(form.batch) }, resume: "resume" in form },
    output: { measure: service.mltype === "detection" ? ["map"] : ["acc", "f1", "mcll"] },
  };
  try {
    const data = [form.train, form.test].map((path) => path.trim()).filter(Boolean);
    await call("POST", "train", { service: service.name, data, parameters });
    $("#training").close();
    location.hash = link({ service: service.name });
    await refresh();
  } catch (error) {
    showText($("#training .problem"), error.message);
  }
}

async function stopJob({ target: button }) {
  const label = button.textContent;
  Object.assign(button, { disabled: true, textContent: "Saving a snapshot…" });
  try {
    await call("DELETE", address("train", { service: service.name, job: runningJob().job }));
  } finally {
    await refresh();
    Object.assign(button, { disabled: false, textContent: label });
  }
}

$("#example").textContent = `curl -X PUT ${location.origin}/services/pets -d '{
  "mllib": "caffe",
  "model": {"repository": "pets-model", "create_repository": true},
  "parameters": {
    "input": {"connector": "image", "width": 64, "height": 64},
    "mllib": {"template": "convnet", "nclasses": 2}
  }
}'`;
$("#start").addEventListener("click", () => {
  showText($("#training .problem"), "");
  $("#training [name=resume]").checked = Boolean(service.weights && service.jobs.length);
  $("#training").showModal();
});
$("#cancel").addEventListener("click", () => $("#training").close());
$("#training form").addEventListener("submit", startJob);
$("#stop").addEventListener("click", stopJob);
addEventListener("hashchange", refresh);
offerTrial(() => service);

for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, MILLISECONDS_BETWEEN_POLLS));
}
