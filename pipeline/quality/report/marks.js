// Marking bad chunks and videos, and writing the command that removes them.

const MOST_ARGUMENTS = 50; // more go into a here-document, which has no limit on its length
const marks = { chunk: new Set(), video: new Set() };

// The browser keeps the marks, so that they outlast a reload and are shared with the pages of single videos.
function loadMarks() {
  try {
    const stored = JSON.parse(localStorage.getItem(data.marks_key)) ?? {};
    for (const kind in marks) marks[kind] = new Set(stored[kind]);
  } catch {} // without storage, they last as long as the page
  showMarks();
}

function saveMarks() {
  try {
    localStorage.setItem(data.marks_key, JSON.stringify({ chunk: [...marks.chunk], video: [...marks.video] }));
  } catch {}
  showMarks();
}

function bindMark(element, kind, id) {
  find(".mark", element).onclick = () => {
    if (!marks[kind].delete(id)) marks[kind].add(id);
    saveMarks();
  };
  paintMark(element);
}

function paintMark(element) {
  const { chunk, video } = element.dataset;
  const isMarked = chunk === undefined ? marks.video.has(video) : marks.chunk.has(chunk);
  find(".mark", element).setAttribute("aria-pressed", isMarked);
  element.classList.toggle("marked", isMarked || marks.video.has(video));
}

// Marks of what this page does not hold, such as chunks that have been removed since, do not count.
const markedVideos = () => videos.filter((video) => marks.video.has(video.id));
const markedRows = () =>
  [...chunks.id.keys()].filter((row) => marks.chunk.has(chunks.id[row]) && !marks.video.has(videos[chunks.video[row]].id));

function forgetCommand(chunkIds, videoIds) {
  const isListed = (id) => chunkIds.length + videoIds.length > MOST_ARGUMENTS && /^[\w.-]+$/.test(id);
  const lines = [
    ...chunkIds.filter(isListed).map((id) => `chunk ${id}`),
    ...videoIds.filter(isListed).map((id) => `video ${id}`),
  ];
  const [singles, wholes] = [chunkIds, videoIds].map((ids) => ids.filter((id) => !isListed(id)).map(shellWord));
  const words = ["avgaze forget", shellWord(data.corpus), ...singles.map((id) => `--chunk=${id}`)];
  if (lines.length) words.push("--from /dev/fd/3"); // not the standard input, on which the command asks first
  if (wholes.length) words.push("--", ...wholes);
  return words.join(" ") + (lines.length ? ` 3<<'END'\n${lines.join("\n")}\nEND` : "");
}

function showMarks() {
  const [rows, whole] = [markedRows(), markedVideos()];
  const total = whole.reduce((sum, video) => sum + video.rows.length, rows.length);
  const parts = [rows.length && counted(rows.length, "chunk"), whole.length && counted(whole.length, "video")];
  find("#marks").hidden = !total;
  find("#marks b").textContent =
    `${parts.filter(Boolean).join(" and ")} marked` + (whole.length ? `, ${counted(total, "chunk")} in all` : "");
  const ids = [rows.map((row) => chunks.id[row]), whole.map((video) => video.id)];
  showCommand(find("#marks .command"), forgetCommand(...ids));
  document.querySelectorAll("[data-video]").forEach(paintMark);
}

function startMarks() {
  find("#review").onclick = () => showMarked(markedVideos(), markedRows());
  find("#clear").onclick = () => {
    if (!confirm("Clear all marks?")) return;
    for (const kind in marks) marks[kind].clear();
    saveMarks();
  };
  addEventListener("storage", loadMarks);
  addEventListener("pageshow", loadMarks);
  loadMarks();
}
