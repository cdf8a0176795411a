// A plain script, so that the chosen theme is in place before the first paint.
if (localStorage.getItem("agora-theme")) document.documentElement.dataset.theme = localStorage.getItem("agora-theme");
