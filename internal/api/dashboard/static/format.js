const precise = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, roundingPriority: "morePrecision", maximumFractionDigits: 0 });

export const number = (value) => precise.format(value);

export const sum = (items, valueOf) => items.reduce((total, item) => total + valueOf(item), 0);

function scaled(value, units) {
  const [size, name] = units.findLast(([size]) => value >= size) ?? units[0];
  return `${number(value / size)} ${name}`;
}

export const bytes = (value) => scaled(value, [[1, "B"], [2 ** 10, "KiB"], [2 ** 20, "MiB"], [2 ** 30, "GiB"], [2 ** 40, "TiB"]]);

export const duration = (ms) => scaled(ms, [[1, "ms"], [1000, "s"], [60_000, "min"], [3_600_000, "h"], [86_400_000, "d"]]);

export function age(time) {
  const seconds = Math.max(0, (Date.now() - new Date(time)) / 1000);
  const [size, name] = [[1, "s"], [60, "min"], [3600, "h"], [86_400, "d"]].findLast(([size]) => Math.max(seconds, 1) >= size);
  return `${Math.floor(seconds / size)} ${name}`;
}

export const ago = (time) => `${age(time)} ago`;

export const until = (time) => `in ${age(2 * Date.now() - new Date(time))}`;

export const imageName = (image) => (image.startsWith("sha256:") ? image.slice(7, 19) : image);

export const clock = (time) => new Date(time).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

// visible spells out the characters that would hide or reorder the text around them.
export function visible(text) {
  return text.replace(/(?![\t\n]|\r\n)[\p{Cc}\p{Bidi_Control}]/gu, (character) => {
    return `\\u${character.codePointAt(0).toString(16).padStart(4, "0")}`;
  });
}
