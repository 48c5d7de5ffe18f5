"use strict";

const SAMPLE_RATE_HZ = 16000;
const PAUSE_SECONDS = 0.4; // between repeats, so that the ear can tell where a chunk starts
let speaker = null;
let stop = () => {};

function play(button) {
  speaker ??= new AudioContext();
  const bytes = Uint8Array.from(atob(button.dataset.pcm), (letter) => letter.charCodeAt(0));
  const samples = Float32Array.from(new Int16Array(bytes.buffer), (sample) => sample / 32768);
  const seconds = samples.length / SAMPLE_RATE_HZ;
  const buffer = speaker.createBuffer(1, samples.length + PAUSE_SECONDS * SAMPLE_RATE_HZ, SAMPLE_RATE_HZ);
  buffer.copyToChannel(samples, 0);
  const sound = new AudioBufferSourceNode(speaker, { buffer, loop: true });
  sound.connect(speaker.destination);
  const started = speaker.currentTime + 0.05;
  sound.start(started);

  const frames = [...button.querySelectorAll(".frame")];
  const show = (index) => frames.forEach((frame, at) => frame.classList.toggle("shown", at === index));
  let request;
  (function follow() {
    // The pictures follow the sound's clock, so that the page adds no lag of its own to what is being judged.
    const heard = Math.max(speaker.currentTime - started - (speaker.outputLatency ?? 0), 0);
    const share = Math.min((heard % buffer.duration) / seconds, 0.999);
    show(Math.floor(share * frames.length));
    button.querySelector(".fbank i").style.left = `${100 * share}%`;
    request = requestAnimationFrame(follow);
  })();

  button.setAttribute("aria-pressed", "true");
  stop = () => {
    sound.stop();
    cancelAnimationFrame(request);
    show(frames.length >> 1);
    button.setAttribute("aria-pressed", "false");
  };
}

for (const button of document.querySelectorAll(".tile button")) {
  button.addEventListener("click", () => {
    const playing = button.getAttribute("aria-pressed") === "true";
    stop();
    if (!playing) play(button);
  });
}

for (const tab of document.querySelectorAll(".tabs input")) {
  tab.addEventListener("change", () => {
    stop();
    for (const gallery of document.querySelectorAll(".gallery")) gallery.hidden = gallery.dataset.gallery !== tab.value;
  });
}

const slider = document.querySelector("#stability input");
if (slider) {
  const lost = JSON.parse(slider.dataset.lost);
  const windows = JSON.parse(slider.dataset.kept).map((kept, bin) => kept + lost[bin]);
  const sum = (counts) => counts.reduce((total, count) => total + count, 0);
  const answer = () => {
    const limit = (slider.value * slider.dataset.bin).toFixed(2);
    const [passing, all] = [windows.slice(0, slider.value), windows].map((part) => sum(part).toLocaleString("en"));
    document.querySelector("#stability output").value = `${limit} passes ${passing} of ${all} windows.`;
  };
  slider.addEventListener("input", answer);
  answer();
}
