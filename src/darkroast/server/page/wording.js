// Numbers as people read them.

export const count = (value) => value.toLocaleString("en");

export const percent = (value) => `${(100 * value).toFixed(1)}%`;

export const short = (value) =>
  value !== 0 && Math.abs(value) < 1e-3 ? value.toExponential(1) : `${+value.toPrecision(3)}`;

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function duration(seconds) {
  const whole = Math.round(seconds);
  const [days, hours] = [Math.floor(whole / 86400), Math.floor(whole / 3600) % 24];
  const minutes = Math.floor(whole / 60) % 60;
  if (days) return `${days} d ${hours} h`;
  if (hours) return `${hours} h ${minutes} min`;
  return minutes ? `${minutes} min ${whole % 60} s` : `${whole} s`;
}
