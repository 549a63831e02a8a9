"""What a run's cells would do on the targets that it did not measure."""

from validator.diagnosis.facts import Facts
from validator.prediction.audit import records, rules
from validator.prediction.audit import subject as subjects
from validator.prediction.hosts import described
from validator.reports import completeness
from validator.results import Report, TargetOutlook


def outlook(report: Report) -> list[TargetOutlook]:
    """A cell is left out for a target with another CPU, which would get other wheels and another image."""
    hosts, found = {host.id: host for host in report.hosts}, []
    targets = completeness.unmeasured_targets([report])
    read = {(cell.id, hosts[cell.host].arch): cell for cell in report.cells if cell.binaries and cell.host in hosts}
    for cell in read.values() if targets else ():
        subject = subjects.of_cell(cell, hosts[str(cell.host)])
        on_any_host = rules.anywhere(subject)
        for target in targets:
            host = described(target.name, target.driver, target.gpu, target.arch)
            if host.arch == subject.arch:
                forecast = records.forecast(subject, on_any_host, Facts.of(host, host.gpus[0]))
                found.append(
                    TargetOutlook(cell=cell.id, target=target.name, verdict=forecast.verdict, causes=forecast.findings)
                )
    return found
