// One job: its figures, charts, log and quarantine.

import { address } from "./api.js";
import { drawChart } from "./chart.js";
import { $, html, redraw, showText } from "./dom.js";
import { count, duration, percent, plural, short } from "./wording.js";

const SCORES = { acc: "Accuracy", accuracy: "Accuracy", map: "mAP", f1: "F1" };
const STATES = { running: "Running", finished: "Finished", error: "Failed", terminated: "Stopped" };

export function showJob(service, reply) {
  $("#job").hidden = $("#quarantine").hidden = !reply;
  if (!reply) return;
  const { head, body } = reply;
  $("#status").className = `pill ${head.status}`;
  showText($("#status"), STATES[head.status]);
  showText($("#phase"), body.phase === "training" ? "" : body.phase);
  showText($("#failure"), body.Error?.dd_msg);
  showFigures(head, body);
  showCharts(head, body);
  showLog(body);
  showQuarantine(service, head.job, body);
}

function showFigures({ status, time }, { measure, iterations }) {
  const score = Object.keys(SCORES).find((name) => measure[name] != null);
  const running = status === "running";
  const figures = [
    ["Iteration", measure.iteration, count, iterations ? ` of ${count(iterations)}` : ""],
    ["Loss", measure.train_loss, short],
    [SCORES[score] ?? "Accuracy", measure[score], percent],
    ["Learning rate", measure.learning_rate, short],
    running ? ["Time left", measure.remain_time, duration] : ["Took", time, duration],
  ];
  redraw($("#figures"), figures, () =>
    figures.map(([name, value, spell, more = ""]) =>
      html("div", {}, html("dt", {}, name), html("dd", {}, value == null ? "–" : spell(value), html("small", {}, more))),
    ),
  );
  Object.assign($("#progress"), { max: iterations ?? 1, value: measure.iteration ?? 0, className: status });
}

function showCharts({ status }, { measure, measure_hist: history, iterations }) {
  const line = (name, key, along) => ({
    name,
    points: (history[`${key}_hist`] ?? [])
      .map((value, index) => [history[`${along}_hist`][index], value])
      .filter(([, value]) => value != null),
  });
  // While a long job is young, the axis ends soon after it, so that the curve can be seen.
  const end = Math.max(Math.min(iterations ?? 1, 10 * (measure.iteration ?? 1)), measure.iteration ?? 1);
  const waiting = (text) => (status === "running" ? text : "Nothing was measured");
  drawChart($("#loss"), {
    title: "Loss",
    lines: [
      line("Training", "train_loss", "iteration"),
      line("Test", history.mcll_hist ? "mcll" : "test_loss", "test_iteration"),
    ],
    end,
    spell: short,
    empty: waiting("Waiting for the first step"),
  });
  drawChart($("#scores"), {
    title: "Test scores",
    lines: Object.entries(SCORES).map(([key, name]) => line(name, key, "test_iteration")),
    end,
    top: 1,
    spell: percent,
    spellTick: (value) => `${Math.round(100 * value)}%`,
    empty: waiting("Waiting for the first test"),
  });
}

function showLog({ restarts, notices }) {
  const lines = [...restarts.map((cause) => `Restarted: ${cause}`), ...notices];
  const counts = [[restarts.length, "restart"], [notices.length, "notice"]].filter(([n]) => n);
  $("#log").hidden = !lines.length;
  showText($("#log summary"), counts.map(([number, noun]) => plural(number, noun)).join(" · "));
  redraw($("#log ul"), lines, () => lines.map((text) => html("li", {}, text)));
}

function showQuarantine(service, job, { quarantine, quarantine_count: total }) {
  showText($("#left-out"), total ? `${plural(total, "sample")} left out` : "");
  const row = ({ name, reason, iteration, thumbnail }) =>
    html(
      "li",
      {},
      thumbnail
        ? html("img", { src: address("train/thumbnail", { service, job, name: thumbnail }), alt: "" })
        : html("span", { class: "unseen", title: "Nothing of it can be seen" }, "?"),
      html(
        "div",
        {},
        html("b", { title: name }, name.split("/").slice(-2).join("/")),
        html("span", { class: "muted" }, reason + (iteration ? ` (iteration ${count(iteration)})` : "")),
      ),
    );
  redraw($("#samples"), [service, job, quarantine], () =>
    quarantine.length ? quarantine.map(row) : [html("li", { class: "empty" }, "No sample has been left out")],
  );
}
