for (const trial of document.querySelectorAll(".trial")) {
  const [good, defective] = JSON.parse(trial.dataset.scores);
  const slider = trial.querySelector("input");
  const show = (threshold) => {
    const rejected = (scores) => `${scores.filter((score) => score > threshold).length} of ${scores.length}`;
    trial.querySelector("output").textContent =
      `It would catch ${rejected(defective)} defective parts, and reject ${rejected(good)} good ones.`;
    trial.querySelector(".value").textContent = threshold;
    trial.querySelector(".tried").style.left = `${(100 * (threshold - slider.min)) / (slider.max - slider.min)}%`;
  };
  slider.addEventListener("input", () => show(Number(slider.valueAsNumber.toPrecision(5))));
  show(Number(trial.dataset.threshold));
}
