const search = document.getElementById("search");
const outcome = document.getElementById("outcome");
const failures = [...document.querySelectorAll("details")];

function filter() {
  const words = search.value.toLowerCase();
  for (const failure of failures) {
    const otherOutcome = outcome.value !== "" && failure.dataset.outcome !== outcome.value;
    failure.hidden = otherOutcome || !failure.textContent.toLowerCase().includes(words);
  }
  document.getElementById("shown").textContent = failures.filter((failure) => !failure.hidden).length;
}

search.addEventListener("input", filter);
outcome.addEventListener("change", filter);
