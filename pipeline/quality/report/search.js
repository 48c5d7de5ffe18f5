// Finding videos, chunks and lost clips.

const VIDEOS_AT_ONCE = 30;
const CHUNKS_AT_ONCE = 24;
const CLIPS_AT_ONCE = 30;
let listedRows = [];

const searchable = (text) => text.normalize().toLowerCase();

function videoRow(video) {
  const element = fromTemplate("video", { ...video, chunks: counted(video.rows.length, "chunk") });
  element.dataset.video = video.id;
  find(".source", element).onclick = () => openVideo(video);
  find(".copy", element).onclick = (event) => copy(video.id, event.target);
  bindMark(element, "video", video.id);
  return element;
}

function listVideos(found, title) {
  find("#found-videos h3").textContent = title;
  showList(find("#found-videos .list"), found, videoRow, VIDEOS_AT_ONCE);
}

function listChunks(rows, title, name) {
  listedRows = rows;
  find("#found-chunks").hidden = !rows.length;
  find("#found-chunks h3").textContent = title;
  const isPictured = rows.every((row) => data.media[row]?.audio_pcm);
  const command = `avgaze report ${shellWord(data.location)} --version ${shellWord(data.version)}`;
  showCommand(find("#found-chunks .command"), name && !isPictured ? `${command} --video=${shellWord(name)}` : "");
  sortChunks();
}

function sortChunks() {
  stopPlaying();
  const [scores, times] = [chunks[find("#order").value] ?? [], chunks.start_seconds];
  const byScore = (a, b) => (scores[a] ?? Infinity) - (scores[b] ?? Infinity);
  const rows = [...listedRows].sort((a, b) => byScore(a, b) || chunks.video[a] - chunks.video[b] || times[a] - times[b]);
  showList(find("#found-chunks .gallery"), rows, chunkTile, CHUNKS_AT_ONCE);
}

function listChunksOf(video) {
  const isThisPage = data.focus.some((at) => videos[at] === video);
  listChunks(video.rows, `${counted(video.rows.length, "chunk")} of ${video.source}`, !isThisPage && video.id);
}

function openVideo(video) {
  listChunksOf(video);
  find("#found-chunks").scrollIntoView();
}

function showMarked(found, rows) {
  listVideos(found, counted(found.length, "marked video"));
  listChunks(rows, counted(rows.length, "marked chunk"));
  find("#find").scrollIntoView();
}

function search() {
  const query = searchable(find("#find input").value.trim());
  // A URL or a path holds the video's name, and not the other way round.
  const isWithin = (name) => name.length >= 8 && query.includes(name);
  const fits = (video) => {
    video.names ??= [video.id, video.source].map(searchable);
    return video.names.some((name) => name.includes(query) || isWithin(name));
  };
  const found = query || !data.focus.length ? videos.filter(fits) : data.focus.map((at) => videos[at]);
  listVideos(found, counted(found.length, "video"));
  const rows = query ? [...chunks.id.keys()].filter((row) => chunks.id[row].toLowerCase().includes(query)) : [];
  if (found.length === 1 && (!rows.length || found[0].names?.some((name) => name.includes(query)))) {
    listChunksOf(found[0]);
  } else if (query) {
    listChunks(rows, `${counted(rows.length, "chunk")} by ID`, rows.length === 1 && chunks.id[rows[0]]);
  } else {
    const pieces = data.focus.flatMap((at) => videos[at].rows);
    listChunks(pieces, counted(pieces.length, "chunk"));
  }
}

function startFinder() {
  find("#find input").addEventListener("input", search);
  find("#order").addEventListener("change", sortChunks);
  find("#all-chunks").onclick = () => listChunks([...chunks.id.keys()], `All ${counted(chunks.id.length, "chunk")}`);
  search();
}

// A spreadsheet runs a cell that starts with one of these signs, and some also end a cell at a semicolon or a tab.
function csvCell(value) {
  return `"${String(value).replace(/([;\t\r\n]|^)(?=[\s"]*[=+\-@＝＋－＠])/g, "$1'").replaceAll('"', '""')}"`;
}

function saveCsv(rows, name) {
  const text = rows.map((cells) => `${cells.map(csvCell).join(",")}\r\n`).join("");
  const file = new Blob(["\ufeff", text], { type: "text/csv" }); // without the mark, Excel does not read UTF-8
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: name }).click();
}

function startLostClips() {
  const [field, choice] = [find("#lost input"), find("#lost select")];
  const draw = ([source, , outcome, clips, detail]) =>
    fromTemplate("clip", { source, outcome: clips > 1 ? `${count(clips)} × ${outcome}` : outcome, detail });
  const show = () => {
    const query = searchable(field.value.trim());
    const fits = (clip) => !query || searchable(clip.join("\n")).includes(query);
    const found = data.lost.filter((clip) => (!choice.value || clip[2] === choice.value) && fits(clip));
    find("#lost output").value = counted(found.reduce((sum, clip) => sum + clip[3], 0), "clip");
    showList(find("#lost .list"), found, draw, CLIPS_AT_ONCE);
    find("#csv").onclick = () => saveCsv([["source", "video_id", "outcome", "clips", "detail"], ...found], "lost-clips.csv");
  };
  field.addEventListener("input", show);
  choice.addEventListener("change", show);
  for (const link of document.querySelectorAll("[data-outcome]")) {
    link.onclick = () => {
      [field.value, choice.value] = ["", link.dataset.outcome];
      show();
    };
  }
  show();
}
